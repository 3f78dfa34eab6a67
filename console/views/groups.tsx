import type { VNode } from 'preact';
import { listOf } from '../../util/collections.ts';
import type { Address } from '../address.ts';
import { formatCount } from '../format.ts';
import { maySeeGroups } from '../session/rights.ts';
import { compareLags } from '../status/lag.ts';
import type { GroupStatus } from '../status/lag.ts';
import { lagColumns, Name } from '../widgets/figures.tsx';
import { useSession } from '../widgets/hooks.ts';
import { Notes } from '../widgets/messages.tsx';
import { Filter, matchesFilter, Table } from '../widgets/table.tsx';
import type { Column } from '../widgets/table.tsx';

const COLUMNS: Column<GroupStatus>[] = [
  { name: 'Group', cell: ({ group }) => <Name text={group} to={{ group }} /> },
  { name: 'Topics', class: 'wide', cell: ({ topics }) => <Name text={listOf([...topics.keys()])} /> },
  { name: 'Members', class: 'number', cell: ({ members }) => formatCount(members) },
  ...lagColumns(({ lag }: GroupStatus) => lag),
];

export function Groups({ here }: { here: Address }): VNode {
  const { groups } = useSession().status;
  return (
    <>
      <div class="title">
        <h1>Groups</h1>
        <Filter label="Filter by group or topic" />
      </div>
      <GroupTable
        groups={groups.filter(({ group, topics }) => matchesFilter(here.filter, group, ...topics.keys()))}
        empty={groups.length > 0 ? 'No group matches the filter.' : 'There is no group that you may see.'}
      />
    </>
  );
}

/** Each with its lag in this topic alone. */
export function TopicGroups({ topic }: { topic: string }): VNode {
  const { groups, caller } = useSession().status;
  const readers = groups.flatMap((group) =>
    group.topics.has(topic) ? { ...group, lag: group.topics.get(topic)! } : [],
  );
  const empty = maySeeGroups(caller, topic)
    ? 'No group that you may see reads this topic.'
    : 'Seeing groups needs the consume or admin right on this topic.';
  return <GroupTable groups={readers.sort((a, b) => compareLags(a.lag, b.lag))} empty={empty} />;
}

function GroupTable({ groups, empty }: { groups: readonly GroupStatus[]; empty: string }): VNode {
  const { groupsProblem } = useSession().status;
  return (
    <section class="card">
      <Notes notes={groupsProblem === undefined ? [] : [groupsProblem]} />
      <Table
        label="Groups"
        addressed
        columns={COLUMNS}
        items={groups}
        keyOf={({ group }) => group}
        empty={groupsProblem === undefined ? empty : undefined}
      />
    </section>
  );
}
