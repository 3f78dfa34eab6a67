import type { VNode } from 'preact';
import { formatBytes, formatCount, formatSeconds, UNKNOWN } from '../../format.ts';
import type { PartitionStatus, TopicStatus } from '../../status/status.ts';
import { Table } from '../../widgets/table.tsx';
import type { Column } from '../../widgets/table.tsx';

const COLUMNS: Column<PartitionStatus>[] = [
  { name: '#', cell: ({ partition }) => partition },
  { name: 'Start', class: 'number wide', cell: ({ archive }) => formatCount(archive?.startOffset) },
  { name: 'End', class: 'number', cell: ({ archive }) => formatCount(archive?.endOffset) },
  {
    name: 'Behind',
    class: 'number',
    help: 'The age of the oldest record that is not archived',
    cell: ({ archive }) => (archive ? formatSeconds(archive.behindMs / 1000) : UNKNOWN),
  },
  { name: 'Objects', class: 'number wide', cell: ({ archive }) => formatCount(archive?.objects) },
  {
    name: 'Size',
    class: 'number',
    cell: ({ archive }) => (archive?.sizeBytes === undefined ? UNKNOWN : formatBytes(archive.sizeBytes)),
  },
];

/** Nothing, unless a leader reports an archive. */
export function Archive({ topic: { partitions } }: { topic: TopicStatus }): VNode | null {
  if (!partitions.some(({ archive }) => archive)) return null;
  return (
    <section class="card">
      <h2>Archive</h2>
      <Table label="Archive" columns={COLUMNS} items={partitions} keyOf={({ partition }) => partition} />
    </section>
  );
}
