/** Tails a topic, or pages through it from a position. */
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { messageOf } from '../../../protocol/errors.ts';
import { hrefOf, navigate } from '../../address.ts';
import type { Address } from '../../address.ts';
import { counted } from '../../format.ts';
import { readPage } from '../../records/paging.ts';
import type { Page } from '../../records/paging.ts';
import { formatCursor, parseCursor, parsePartition, parsePlace } from '../../records/positions.ts';
import { parsePosition, parseWhole, POSITION_HINT } from '../../records/positions.ts';
import type { Source } from '../../records/source.ts';
import { Tail } from '../../records/tail.ts';
import { repeat } from '../../session/clock.ts';
import type { TopicStatus } from '../../status/status.ts';
import { Form, Input, PartitionMenu, Submit } from '../../widgets/forms.tsx';
import type { Fields } from '../../widgets/forms.tsx';
import { useSession, useTask } from '../../widgets/hooks.ts';
import type { Task } from '../../widgets/hooks.ts';
import { Notes, Problem } from '../../widgets/messages.tsx';
import { Download, RecordList } from './record-list.tsx';
import { useSource } from './use-source.ts';

const DEFAULT_COUNT = '100';
const MAX_COUNT = 1_000;
const TAIL_REST_MS = 400;

export function Records({ topic, here }: { topic: TopicStatus; here: Address }): VNode {
  const { stale } = useSession().status;
  const open = useSource(topic);
  const [turn, setTurn] = useState(0);
  const isTail = !here.from && !here.before && !here.after;
  const task = useTask<Page>(
    async (signal, show) => {
      const source = open(signal, parsePartition(here.partition));
      const count = parseWhole('The number of records', here.count ?? DEFAULT_COUNT, 1, MAX_COUNT);
      if (!isTail) return show({ value: await pageAt(source, here, count) });
      const tail = new Tail(source, count);
      let value: Page | undefined;
      await repeat(TAIL_REST_MS, signal, async () => {
        const refreshed = await tail.refresh().then(
          (page) => ({ value: (value = page) }),
          (error: unknown) => ({ value, problem: messageOf(error) }),
        );
        if (!signal.aborted) show(refreshed);
      });
    },
    [open, hrefOf(here), turn],
  );
  const { value: page } = task;
  const base = { topic: topic.topic, partition: here.partition, count: here.count };
  const go = (to: Address): void => {
    navigate(to);
    setTurn(turn + 1);
  };
  const seek = ({ partition, from = '', count }: Fields): void => {
    const place = parsePlace(from);
    const position = place ? { partition: String(place.partition), from: String(place.offset) } : { partition, from };
    go({ ...base, ...position, count: count === DEFAULT_COUNT ? undefined : count });
  };
  const live = isTail && !task.ended;
  const pageLink = (text: string, side: 'before' | 'after', cursor: Page['older']): VNode | undefined =>
    cursor && (
      <a class="button" href={hrefOf({ ...base, from: here.from, [side]: formatCursor(cursor) })}>
        {text}
      </a>
    );
  return (
    <section class="card">
      <Form label="Seek" resetOn={here} onSubmit={seek}>
        <PartitionMenu
          count={topic.partitions.length}
          value={here.partition}
          onChange={(partition) => go({ ...base, partition, from: here.from })}
        />
        <Input label="Offset or time" name="from" initial={here.from} hint={`3 / 4321, ${POSITION_HINT}`} />
        <Input label="Records" name="count" initial={here.count ?? DEFAULT_COUNT} narrow />
        <Submit>Seek</Submit>
        <button type="button" onClick={live ? task.stop : () => go(base)}>
          {live ? 'Pause' : 'Tail'}
        </button>
      </Form>
      <Problem text={task.problem} />
      <Notes notes={page?.notes} />
      <div class="pager">
        {isTail && <TailState task={task} stale={stale !== undefined} />}
        <span id="extent">{page ? extentOf(page, isTail, !here.from) : !task.ended && 'Reading…'}</span>
        {pageLink('Older', 'before', page?.older)}
        {pageLink('Newer', 'after', page?.newer)}
        <Download open={open} rows={page?.rows} />
      </div>
      {/* A record that is being read must not scroll away. */}
      <RecordList open={open} rows={page?.rows} newestFirst={!here.from} onOpen={task.stop} />
    </section>
  );
}

async function pageAt(source: Source, { from, before, after }: Address, count: number): Promise<Page> {
  const position = from ? parsePosition(from, Date.now()) : 'latest';
  const direction = before ? 'older' : 'newer';
  const page = await readPage(source, { direction, cursor: parseCursor(before ?? after), position, count });
  const soughtOne = typeof position === 'number' && source.partition !== undefined && !before && !after;
  if (!soughtOne || !page.complete || page.rows[0]?.offset === position) return page;
  const note = `Partition ${source.partition} has no record to read at offset ${position}.`;
  return { ...page, notes: [page.rows.length > 0 ? `${note} These are the next.` : note, ...page.notes] };
}

function extentOf({ rows, older, complete }: Page, isTail: boolean, newestFirst: boolean): string {
  if (rows.length === 0) return 'No records to show';
  const which = !isTail || !complete ? '' : older ? 'The last ' : 'All ';
  return rows.length === 1 && !older
    ? '1 record'
    : `${which}${counted(rows.length, 'record')}, ${newestFirst ? 'newest' : 'oldest'} first`;
}

function TailState({ task: { value, problem, ended }, stale }: { task: Task<Page>; stale: boolean }): VNode | null {
  const badge = (tone: string, text: string): VNode => (
    <span id="tail-state" class={`badge ${tone}`} role="status">
      {text}
    </span>
  );
  if (ended) return badge('faint', 'Paused');
  if (stale || problem !== undefined) return badge('bad', 'Stale');
  if (!value) return null;
  return value.complete ? badge('good', 'Live') : badge('warn', 'Incomplete');
}
