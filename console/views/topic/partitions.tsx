import type { VNode } from 'preact';
import { formatBytes, formatCount, formatRate, UNKNOWN } from '../../format.ts';
import { HEALTHS } from '../../status/health.ts';
import type { Replica } from '../../status/health.ts';
import type { PartitionStatus, TopicStatus } from '../../status/status.ts';
import { HealthBadge, Name, RATE_HELP } from '../../widgets/figures.tsx';
import { Table } from '../../widgets/table.tsx';
import type { Column } from '../../widgets/table.tsx';

export function Partitions({ topic: { topic, partitions } }: { topic: TopicStatus }): VNode {
  const columns: Column<PartitionStatus>[] = [
    { name: '#', cell: ({ partition }) => <Name text={`${partition}`} to={{ topic, partition: `${partition}` }} /> },
    {
      name: 'Health',
      cell: ({ health, problems }) => (
        <>
          <HealthBadge health={health} />
          {problems.map((problem) => (
            <p class="note">{problem}</p>
          ))}
        </>
      ),
    },
    { name: 'Replicas', cell: ({ replicas }) => replicas.map((replica) => <Chip {...replica} />) },
    { name: 'Epoch', class: 'number wide', cell: ({ epoch }) => epoch },
    { name: 'Start', class: 'number wide', cell: ({ offsets }) => formatCount(offsets?.startOffset) },
    {
      name: 'End',
      class: 'number',
      help: 'The last stable offset: how far there is to read',
      cell: ({ offsets }) => formatCount(offsets?.endOffset),
    },
    {
      name: 'Rate',
      class: 'number wide',
      help: RATE_HELP,
      cell: ({ rate }) => (rate === null ? UNKNOWN : formatRate(rate)),
    },
    {
      name: 'Size',
      class: 'number wide',
      cell: ({ offsets }) => (offsets?.sizeBytes === undefined ? UNKNOWN : formatBytes(offsets.sizeBytes)),
    },
  ];
  const worstFirst = partitions.toSorted((a, b) => HEALTHS.indexOf(a.health) - HEALTHS.indexOf(b.health));
  return (
    <section class="card">
      <Table label="Partitions" addressed columns={columns} items={worstFirst} keyOf={({ partition }) => partition} />
    </section>
  );
}

function Chip({ broker, state }: Replica): VNode {
  return <span class={`chip ${state.replace(' ', '-')}`}>{`broker ${broker}: ${state}`}</span>;
}
