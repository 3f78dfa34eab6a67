import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { GroupReset } from '../../client/group/admin.ts';
import { sum } from '../../util/collections.ts';
import { counted, formatCount } from '../format.ts';
import { parsePartition, parsePosition, POSITION_HINT } from '../records/positions.ts';
import { Change } from '../widgets/change.tsx';
import type { Plan } from '../widgets/change.tsx';
import { Input, PartitionMenu } from '../widgets/forms.tsx';
import type { Fields } from '../widgets/forms.tsx';
import { useSession } from '../widgets/hooks.ts';
import { Table } from '../widgets/table.tsx';
import type { Column } from '../widgets/table.tsx';

type Move = GroupReset['changes'][number];

const COLUMNS: Column<Move>[] = [
  { name: 'Partition', cell: ({ partition }) => partition },
  { name: 'From', class: 'number', cell: ({ from }) => formatCount(from) },
  { name: 'To', class: 'number', cell: ({ to, clamped }) => `${formatCount(to)}${clamped ? ' (the nearest)' : ''}` },
];

export function ResetGroup({ group, topics }: { group: string; topics: readonly string[] }): VNode {
  const { connection, status } = useSession();
  const [choice, setChoice] = useState({ topic: topics[0]!, partition: '' });
  const topic = topics.includes(choice.topic) ? choice.topic : topics[0]!;
  const count = status.topics.find((each) => each.topic === topic)?.partitions.length ?? 0;

  const plan = async (fields: Fields): Promise<Plan> => {
    const { groups } = connection.client;
    const target = { topic, partition: parsePartition(fields.partition), to: parsePosition(fields.to!, Date.now()) };
    const { changes, members } = await groups.reset(group, [target], { dryRun: true });
    const moved = (sign: number): string =>
      counted(
        sum(changes, ({ from, to }) => Math.max(0, sign * (to - (from ?? to)))),
        'offset',
      );
    return {
      question: `Reset ${group} in ${topic}?`,
      effect: (
        <>
          <p>{`It will skip ${moved(1)}, and read ${moved(-1)} again.`}</p>
          <Table label="Offsets" columns={COLUMNS} items={changes} keyOf={({ partition }) => partition} />
        </>
      ),
      obstacle: members > 0 ? `It has ${counted(members, 'member')}. Stop its consumers first.` : undefined,
      verb: 'Reset',
      async apply() {
        // The very offsets that were shown, though the end has moved on.
        await groups.reset(
          group,
          changes.map(({ partition, to }) => ({ topic, partition, to })),
        );
        return { text: `Reset ${group} in ${counted(changes.length, 'partition')} of ${topic}.` };
      },
    };
  };
  return (
    <section class="card">
      <h2>Reset offsets</h2>
      <Change action={`Resetting ${group}`} button="Preview" plan={plan}>
        <label>
          Topic
          <select value={topic} onChange={(event) => setChoice({ topic: event.currentTarget.value, partition: '' })}>
            {topics.map((name) => (
              <option value={name}>{name}</option>
            ))}
          </select>
        </label>
        <PartitionMenu
          count={count}
          value={choice.partition}
          onChange={(partition) => setChoice({ topic, partition })}
        />
        <Input label="Reset to" name="to" hint={POSITION_HINT} required />
      </Change>
    </section>
  );
}
