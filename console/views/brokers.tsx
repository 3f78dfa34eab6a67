import type { VNode } from 'preact';
import { groupBy } from '../../util/collections.ts';
import { formatBytes, formatCount, UNKNOWN } from '../format.ts';
import { may } from '../session/rights.ts';
import type { Replica } from '../status/health.ts';
import type { SeenBroker } from '../status/observation.ts';
import { useSession } from '../widgets/hooks.ts';
import { Table } from '../widgets/table.tsx';
import type { Column } from '../widgets/table.tsx';

const HIGH_DISK_SHARE = 0.85;

export function Brokers(): VNode {
  const { brokers, topics, coordinator, caller } = useSession().status;
  const replicas = groupBy(
    topics.flatMap(({ partitions }) => partitions.flatMap((partition) => partition.replicas)),
    ({ broker }) => broker,
  );
  const count =
    (...states: Replica['state'][]) =>
    ({ broker, state }: SeenBroker): string =>
      state === 'up'
        ? formatCount(replicas.get(broker)?.filter((each) => states.includes(each.state)).length ?? 0)
        : UNKNOWN;
  const columns: Column<SeenBroker>[] = [
    { name: 'Broker', cell: ({ broker }) => broker },
    { name: 'State', cell: (broker) => <State of={broker} /> },
    {
      name: 'Address',
      class: 'wide',
      cell: ({ broker, url, state }) => (
        <>
          {url} {broker === coordinator && state === 'up' && <span class="tag">group coordinator</span>}
        </>
      ),
    },
    { name: 'Disk', cell: ({ report }) => (report ? <Disk {...report.disk} /> : UNKNOWN) },
    { name: 'Leads', class: 'number', help: 'The partitions that it leads', cell: count('leader') },
    { name: 'In sync', class: 'number wide', help: 'Its replicas that are in sync', cell: count('leader', 'in sync') },
    { name: 'Replicas', class: 'number wide', cell: ({ broker }) => formatCount(replicas.get(broker)?.length ?? 0) },
  ];
  return (
    <>
      <div class="title">
        <h1>Brokers</h1>
      </div>
      <section class="card">
        <Table label="Brokers" columns={columns} items={brokers} keyOf={({ broker }) => broker} />
        {brokers.map(({ broker, problem }) => problem && <p class="note">{`Broker ${broker}: ${problem}`}</p>)}
        <p class="note">
          A broker is down if it does not answer this page. The counts cover the topics that you may see.
          {!may(caller, 'admin') && ' Disks need the admin right.'}
        </p>
      </section>
    </>
  );
}

function State({ of: { state, report } }: { of: SeenBroker }): VNode {
  if (state === 'down') return <span class="badge bad">Down</span>;
  if (state === 'unknown') return <span class="badge faint">Unknown</span>;
  if (report?.disk.full) return <span class="badge bad">Disk full</span>;
  return report?.ready === false ? <span class="badge warn">Not ready</span> : <span class="badge good">Up</span>;
}

function Disk({ totalBytes, freeBytes }: { totalBytes: number; freeBytes: number }): VNode {
  const usedBytes = totalBytes - freeBytes;
  return (
    <span class="disk">
      <meter
        aria-label="Disk used"
        value={usedBytes}
        max={totalBytes}
        high={HIGH_DISK_SHARE * totalBytes}
        optimum={0}
      />
      {`${formatBytes(freeBytes)} free of ${formatBytes(totalBytes)}`}
    </span>
  );
}
