/** Altering, trimming and deleting a topic. */
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { TopicSummary, Trimmed } from '../../../client/topics.ts';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import { sum } from '../../../util/collections.ts';
import { forEachLimited } from '../../../util/for-each-limited.ts';
import { address, navigate } from '../../address.ts';
import { counted, formatCount } from '../../format.ts';
import { parsePartition, parsePosition } from '../../records/positions.ts';
import type { TopicStatus } from '../../status/status.ts';
import { Change } from '../../widgets/change.tsx';
import type { Plan } from '../../widgets/change.tsx';
import { Input, PartitionMenu } from '../../widgets/forms.tsx';
import type { Fields } from '../../widgets/forms.tsx';
import { useSession } from '../../widgets/hooks.ts';
import { Table } from '../../widgets/table.tsx';
import type { Column } from '../../widgets/table.tsx';
import { SettingInputs, settingsFrom } from './setting-inputs.tsx';

interface Edit {
  readonly path: string;
  readonly from: string | undefined;
  readonly to: string | undefined;
}

const EDIT_COLUMNS: Column<Edit>[] = [
  { name: 'Setting', cell: ({ path }) => path },
  { name: 'From', cell: ({ from }) => from ?? 'none' },
  { name: 'To', cell: ({ to }) => to ?? 'none' },
];

const TRIM_COLUMNS: Column<Trimmed>[] = [
  { name: 'Partition', cell: ({ partition }) => partition },
  { name: 'Starts at', class: 'number', cell: ({ from }) => formatCount(from) },
  { name: 'Will start at', class: 'number', cell: ({ to }) => formatCount(to) },
];

function editsBetween(before: TopicSummary, after: TopicSummary): Edit[] {
  const valuesOf = ({ partitions, settings }: TopicSummary): Record<string, string> => ({
    partitions: String(partitions),
    ...settings,
  });
  const [old, next] = [valuesOf(before), valuesOf(after)];
  return Object.keys({ ...old, ...next })
    .map((path) => ({ path, from: old[path], to: next[path] }))
    .filter(({ from, to }) => from !== to);
}

export function AlterTopic({ summary }: { summary: TopicSummary }): VNode {
  const { admin } = useSession().connection.client;
  const { topic } = summary;
  const plan = async (fields: Fields): Promise<Plan> => {
    const settings = settingsFrom(fields, summary);
    if (Object.keys(settings).length === 0) throw new Error('No field was changed.');
    const edits = editsBetween(summary, await admin.alterTopic(topic, settings, { dryRun: true }));
    const touches = (pattern: RegExp): boolean => edits.some(({ path }) => pattern.test(path));
    return {
      question: `Alter ${topic}?`,
      effect: (
        <>
          <Table
            label="Edits"
            columns={EDIT_COLUMNS}
            items={edits}
            keyOf={({ path }) => path}
            empty="The values in force stay as they are."
          />
          {touches(/^(retention|cleanup|compaction)/) && (
            <p>Records that the new settings do not keep go at once, for good.</p>
          )}
          {touches(/^partitions/) && (
            <p>Keys will move to other partitions, and a partition cannot be taken away again.</p>
          )}
        </>
      ),
      verb: 'Alter',
      apply: () => admin.alterTopic(topic, settings).then(() => ({ text: `Altered ${topic}.` })),
    };
  };
  return (
    <section class="card">
      <h2>Alter</h2>
      <p class="note">A field that is left empty has its default.</p>
      <Change
        action={`Altering ${topic}`}
        button="Preview changes"
        class="grid"
        resetOn={JSON.stringify(summary)}
        plan={plan}
      >
        <Input label="partitions" name="partitions" initial={String(summary.partitions)} required />
        <SettingInputs summary={summary} />
      </Change>
    </section>
  );
}

export function TrimTopic({ topic: { topic, partitions } }: { topic: TopicStatus }): VNode {
  const { admin } = useSession().connection.client;
  const [chosen, setChosen] = useState('');
  const plan = async (fields: Fields): Promise<Plan> => {
    const to = parsePosition(fields.to!, Date.now());
    const all = await admin.trim(topic, { to, partition: parsePartition(fields.partition), dryRun: true });
    const trims = all.filter((trim) => trim.to > trim.from);
    if (trims.length === 0) throw new Error('There is nothing before that.');
    const offsets = counted(
      sum(trims, (trim) => trim.to - trim.from),
      'offset',
    );
    return {
      question: `Trim ${topic}?`,
      effect: (
        <>
          <p>{`The records at ${offsets} go for good.`}</p>
          <Table label="Trims" columns={TRIM_COLUMNS} items={trims} keyOf={({ partition }) => partition} />
        </>
      ),
      verb: 'Trim',
      async apply() {
        // The very offsets that were shown, so that no record which came since is lost.
        let done = 0;
        const trim = ({ partition, to }: Trimmed): Promise<number> =>
          admin.trim(topic, { partition, to }).then(() => done++);
        await forEachLimited(trims, trim).catch((cause: unknown) => {
          const { code, message } = toLogtopicError(cause);
          throw new LogtopicError(code, `${message} Of ${counted(trims.length, 'partition')}, ${done} got trimmed.`);
        });
        return { text: `Trimmed ${offsets} from ${topic}.` };
      },
    };
  };
  return (
    <section class="card">
      <h2>Trim</h2>
      <Change action={`Trimming ${topic}`} button="Preview trim" plan={plan}>
        <PartitionMenu count={partitions.length} value={chosen} onChange={setChosen} />
        <Input label="Delete records before" name="to" hint="latest, offset, 2d or 2026-01-31" required />
      </Change>
    </section>
  );
}

export function DeleteTopic({ topic: { topic } }: { topic: TopicStatus }): VNode {
  const { admin } = useSession().connection.client;
  const plan = (): Plan => ({
    question: `Delete ${topic}?`,
    effect: <p>All of its records go for good.</p>,
    name: topic,
    verb: 'Delete',
    async apply() {
      await admin.deleteTopic(topic);
      if (address.value.topic === topic) navigate({});
      return { text: `Deleted ${topic}.` };
    },
  });
  return (
    <section class="card">
      <h2>Delete</h2>
      <p class="note">The topic goes, with all of its records.</p>
      <Change action={`Deleting ${topic}`} button="Delete topic" plan={plan} />
    </section>
  );
}
