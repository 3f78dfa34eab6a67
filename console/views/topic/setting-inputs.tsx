import type { VNode } from 'preact';
import type { TopicSettings, TopicSummary } from '../../../client/topics.ts';
import { parseWhole } from '../../records/positions.ts';
import { Input } from '../../widgets/forms.tsx';
import type { Fields } from '../../widgets/forms.tsx';

/** By their paths in a LogTopic's spec, each with what it takes. */
const SETTINGS: Readonly<Record<string, string>> = {
  'retention.time': '7d, or forever',
  'retention.size': '10Gi',
  cleanup: 'delete, compact or compact-and-delete',
  durability: 'fsync or replicated',
  minInSync: '2',
  timestamps: 'create or append',
  maxBatchSize: '1Mi',
  'segment.size': '128Mi',
  'segment.time': '1d',
  'compaction.minLag': '1h',
  'compaction.maxLag': '1d',
  'compaction.tombstoneRetention': '1d',
};

function statedIn(summary: TopicSummary | undefined, path: string): string {
  return summary?.stated.includes(path) ? (summary.settings[path] ?? '') : '';
}

/** A field is empty where the setting has its default. */
export function SettingInputs({ summary }: { summary?: TopicSummary }): VNode {
  return (
    <>
      {Object.entries(SETTINGS).map(([path, example]) => (
        <Input label={path} name={path} initial={statedIn(summary, path)} hint={`such as ${example}`} />
      ))}
    </>
  );
}

/** Only what was edited. */
export function settingsFrom(fields: Fields, summary?: TopicSummary): TopicSettings {
  const typed = (name: string): string => fields[name]?.trim() ?? '';
  const edited = Object.keys(SETTINGS).filter((path) => typed(path) !== statedIn(summary, path));
  const partitions = typed('partitions') ? parseWhole('The number of partitions', typed('partitions'), 1) : undefined;
  return {
    // The client takes whole paths as well as nested objects.
    ...Object.fromEntries(edited.map((path) => [path, typed(path) || null])),
    ...(partitions !== undefined && partitions !== summary?.partitions && { partitions }),
  };
}
