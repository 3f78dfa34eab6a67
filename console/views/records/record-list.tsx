import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { formatTime } from '../../format.ts';
import { download } from '../../records/export.ts';
import { formatPlace } from '../../records/row.ts';
import type { Row } from '../../records/row.ts';
import { perform } from '../../session/outcomes.ts';
import { Contents } from './contents.tsx';
import { RecordDetail } from './record-detail.tsx';
import type { OpenSource } from './use-source.ts';

const DOWNLOAD_MS = 10 * 60_000;

interface ListProps {
  readonly open: OpenSource;
  /** Oldest first. */
  readonly rows: readonly Row[] | undefined;
  readonly newestFirst?: boolean;
  readonly onOpen?: () => void;
}

export function RecordList({ open, rows = [], newestFirst, onOpen }: ListProps): VNode | null {
  if (rows.length === 0) return null;
  return (
    <div id="records">
      <div class="columns" aria-hidden="true">
        <span>Partition / offset</span>
        <span>Time</span>
        <span>Key</span>
        <span>Value</span>
      </div>
      {(newestFirst ? rows.toReversed() : rows).map((row) => (
        <Line key={formatPlace(row)} open={open} row={row} onOpen={onOpen} />
      ))}
    </div>
  );
}

function Line({ open, row, onOpen }: Pick<ListProps, 'open' | 'onOpen'> & { row: Row }): VNode {
  const [opened, setOpened] = useState(false);
  const summary = useMemo(
    () => (
      <summary class="columns">
        <span class="place">{formatPlace(row)}</span>
        <span class="faint">{formatTime(row.timestamp)}</span>
        <span class="key">
          <Contents of={row.key} />
        </span>
        <span class="value">
          <Contents of={row.value} />
        </span>
      </summary>
    ),
    [row],
  );
  const toggle = (isOpen: boolean): void => {
    setOpened(isOpen);
    if (isOpen) onOpen?.();
  };
  return (
    <details onToggle={({ currentTarget }) => toggle(currentTarget.open)}>
      {summary}
      {opened && <RecordDetail open={open} row={row} />}
    </details>
  );
}

export function Download({ open, rows = [] }: Pick<ListProps, 'open' | 'rows'>): VNode | null {
  const save = (): void => void perform('Downloading', () => download(open(AbortSignal.timeout(DOWNLOAD_MS)), rows));
  return rows.length === 0 ? null : <button onClick={save}>Download</button>;
}
