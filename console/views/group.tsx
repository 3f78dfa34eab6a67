import type { VNode } from 'preact';
import type { GroupDescription } from '../../client/group/admin.ts';
import { groupBy } from '../../util/collections.ts';
import { formatCount, formatSeconds } from '../format.ts';
import { addressOf } from '../records/send.ts';
import { lagOf } from '../status/lag.ts';
import { Figures, LagAmount, lagColumns, Name } from '../widgets/figures.tsx';
import { usePoll, useSession } from '../widgets/hooks.ts';
import { Problem } from '../widgets/messages.tsx';
import { Table } from '../widgets/table.tsx';
import type { Column } from '../widgets/table.tsx';
import { ResetGroup } from './group-reset.tsx';

const TIMEOUT_MS = 5_000;

type Partition = GroupDescription['partitions'][number];
type Member = GroupDescription['members'][number];

export function Group({ group }: { group: string }): VNode {
  const { connection, status } = useSession();
  const { value, problem } = usePoll(
    (signal) => connection.client.groups.describe(group, { signal, timeoutMs: TIMEOUT_MS }),
    [group],
  );
  const topics = [...(status.groups.find((each) => each.group === group)?.topics.keys() ?? [])];
  return (
    <>
      <div class="title">
        <h1>
          <Name text={group} />
        </h1>
      </div>
      <Problem text={status.groupsProblem ?? problem} />
      {value && status.groupsProblem === undefined && <Description of={value} />}
      {topics.length > 0 && <ResetGroup group={group} topics={topics} />}
    </>
  );
}

function Description({ of: { kind, members, partitions } }: { of: GroupDescription }): VNode {
  const names = new Map(members.map(({ member, name }) => [member, name ?? member]));
  const owned = groupBy(partitions, ({ member }) => member);
  const lag = lagOf(partitions);
  const partitionColumns: Column<Partition>[] = [
    { name: 'Topic', cell: ({ topic }) => <Name text={topic} to={{ topic }} /> },
    { name: 'Partition', class: 'number', cell: ({ partition }) => partition },
    {
      name: 'Owner',
      class: 'wide',
      cell: ({ member }) => <Name text={member ? (names.get(member) ?? member) : 'none'} />,
    },
    {
      name: 'Offset',
      class: 'number',
      help: 'The next record that it will handle',
      cell: ({ topic, partition, offset }) =>
        offset === null ? 'none' : <Name text={formatCount(offset)} to={addressOf(topic, { partition, offset })} />,
    },
    { name: 'End', class: 'number wide', cell: ({ endOffset }) => formatCount(endOffset) },
    ...lagColumns((partition: Partition) => lagOf([partition])),
  ];
  const memberColumns: Column<Member>[] = [
    { name: 'Member', cell: ({ member }) => <Name text={names.get(member)!} /> },
    {
      name: 'State',
      cell: ({ connected }) => (
        <span class={`badge ${connected ? 'good' : 'warn'}`}>{connected ? 'Connected' : 'Away'}</span>
      ),
    },
    { name: 'Partitions', class: 'number', cell: ({ member }) => formatCount(owned.get(member)?.length ?? 0) },
    { name: 'Lag', class: 'number', cell: ({ member }) => <LagAmount lag={lagOf(owned.get(member) ?? [])} /> },
  ];
  return (
    <>
      <section class="card">
        <Figures
          of={{
            Lag: <LagAmount lag={lag} />,
            Behind: formatSeconds(lag.seconds),
            Members: formatCount(members.length),
            Protocol: kind,
          }}
        />
      </section>
      <section class="card">
        <h2>Members</h2>
        <Table
          label="Members"
          columns={memberColumns}
          items={members}
          keyOf={({ member }) => member}
          empty="It has none."
        />
      </section>
      <section class="card">
        <h2>Partitions</h2>
        <Table
          label="Partitions"
          addressed
          columns={partitionColumns}
          items={partitions}
          keyOf={({ topicId, partition }) => `${topicId}/${partition}`}
          empty="It has no offsets."
        />
      </section>
    </>
  );
}
