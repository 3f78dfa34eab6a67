import { formatBytes, formatCount, formatLines, section } from '../terminal/format.ts';
import type { Changes, Deletion } from './changes.ts';

/** Figures are null where the brokers could not be asked, or the limit is not set. */
export interface MeasuredDeletion extends Pick<Deletion, 'topic' | 'what' | 'after'> {
  /** One replica of the topic, now. */
  readonly holds: { readonly offsets: number; readonly bytes: number } | null;
  /** Those that will be past the time limit when it takes effect. */
  readonly expiredOffsets: number | null;
  readonly excessBytes: number | null;
}

export interface LivePlan extends Omit<Changes, 'deletes'> {
  readonly namespace: string;
  readonly topics: readonly string[];
  readonly deletes: readonly MeasuredDeletion[];
}

export function formatChanges(plan: LivePlan): string {
  const always = (title: string, lines: readonly string[]): string[] =>
    lines.length === 0 && plan.refused.length === 0 ? ['', `${title}: nothing`] : section(title, lines);
  const shown = (value: unknown): string =>
    value === null ? 'not set' : typeof value === 'string' ? value : JSON.stringify(value);
  const edits = plan.edits.map(
    ({ topic, field, from, to }) =>
      `${plan.topics.length > 1 ? `${topic} ` : ''}${field}: ${shown(from)} → ${shown(to)}`,
  );
  const lines = [
    `${plan.topics.join(', ')} in namespace ${plan.namespace}`,
    ...(plan.creates.length === 0 ? always : section)('Edits', edits),
    ...section('Refused', plan.refused),
    ...section('Creates', plan.creates),
    ...always('Grows', plan.grows),
    ...section('Shrinks', plan.shrinks),
    ...always('Restarts', plan.restarts),
    ...always('Deletes', plan.deletes.flatMap(describeDeletion)),
    ...section('Notes', plan.notes),
  ];
  return formatLines(lines);
}

function describeDeletion({ topic, what, after, holds, expiredOffsets, excessBytes }: MeasuredDeletion): string[] {
  const lines = [`${topic}: ${what}`];
  if (holds) {
    const records = formatCount(holds.offsets, 'record');
    if (expiredOffsets !== null) lines.push(`  by age, up to ${formatCount(expiredOffsets)} of its ${records}`);
    if (excessBytes !== null)
      lines.push(`  by size, up to ${formatBytes(excessBytes)} of its ${formatBytes(holds.bytes)}`);
    if ((expiredOffsets ?? excessBytes) === null) lines.push(`  it holds ${records} (${formatBytes(holds.bytes)})`);
  }
  const when = after
    ? `from ${after} on, if applied now; changing the spec back before then deletes nothing`
    : 'at once';
  return [...lines, `  ${when}`];
}
