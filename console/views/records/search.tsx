import type { VNode } from 'preact';
import { useLayoutEffect, useState } from 'preact/hooks';
import type { Position } from '../../../client/consumer/position.ts';
import { partitionForKey } from '../../../protocol/records/murmur2.ts';
import { hrefOf, navigate } from '../../address.ts';
import type { Address } from '../../address.ts';
import { counted, formatCount } from '../../format.ts';
import { cluesOf, matcherOf } from '../../records/matcher.ts';
import { formatCursor, parseCursor, parsePartition, parsePosition } from '../../records/positions.ts';
import { search } from '../../records/search.ts';
import type { Findings } from '../../records/search.ts';
import type { TopicStatus } from '../../status/status.ts';
import { Form, Input, PartitionMenu, Submit } from '../../widgets/forms.tsx';
import type { Fields } from '../../widgets/forms.tsx';
import { useTask } from '../../widgets/hooks.ts';
import { Notes, Problem } from '../../widgets/messages.tsx';
import { Download, RecordList } from './record-list.tsx';
import { useSource } from './use-source.ts';

interface Props {
  readonly topic: TopicStatus;
  readonly here: Address;
}

export function Search({ topic, here }: Props): VNode {
  const [turn, setTurn] = useState(0);
  const start = (fields: Fields): void => {
    // With `from` always there, the address of a search differs from that of the empty form.
    navigate({ topic: topic.topic, tab: 'search', ...fields, from: fields.from || 'earliest' });
    setTurn(turn + 1);
  };
  const asked = ['from', 'to', 'key', 'text', 'header', 'field'].some((name) => here[name]);
  return (
    <section class="card">
      <Query topic={topic} here={here} onSubmit={start} />
      {asked && <Results key={turn} topic={topic} here={here} />}
    </section>
  );
}

function Query({ topic, here, onSubmit }: Props & { onSubmit: (fields: Fields) => void }): VNode {
  const [partition, setPartition] = useState(here.partition);
  useLayoutEffect(() => setPartition(here.partition), [here]);
  return (
    <Form label="Search" class="grid four" resetOn={here} onSubmit={onSubmit}>
      <Input label="Key" name="key" initial={here.key} hint="the whole key" />
      <Input label="Text" name="text" initial={here.text} hint="in the key or value" />
      <Input label="Header" name="header" initial={here.header} hint="name, or name=value" />
      <Input label="JSON field" name="field" initial={here.field} hint="customer.id=42" />
      <Input label="From" name="from" initial={here.from} hint="earliest, offset, 15m or a time" />
      <Input label="To" name="to" initial={here.to} hint="latest, offset, 5m or a time" />
      <PartitionMenu count={topic.partitions.length} value={partition} onChange={setPartition} />
      <label class="check">
        <input type="checkbox" name="hashed" defaultChecked={Boolean(here.hashed)} />
        Only the key's partition
      </label>
      <Submit tone="primary">Search</Submit>
    </Form>
  );
}

function partitionOf({ hashed, key, partition }: Address, count: number): number | undefined {
  if (!hashed) return parsePartition(partition);
  if (!key || partition) throw new Error("To search only the key's partition, give a key, and choose no partition.");
  return partitionForKey(key, count);
}

function fixed(position: Position): string | undefined {
  return position instanceof Date ? position.toISOString() : undefined;
}

function Results({ topic, here }: Props): VNode {
  const open = useSource(topic);
  const task = useTask<Findings & { partition: number | undefined; times: Address }>(
    async (signal, show) => {
      const partition = partitionOf(here, topic.partitions.length);
      const [from, to] = [
        parsePosition(here.from || 'earliest', Date.now()),
        parsePosition(here.to || 'latest', Date.now()),
      ];
      const query = { matches: matcherOf(here), anyOf: cluesOf(here), from, to, cursor: parseCursor(here.after) };
      // An age such as 15m would mean a later time when the search goes on.
      const times = { from: fixed(from) ?? here.from, to: fixed(to) ?? here.to };
      await search(open(signal, partition), query, (findings) => show({ value: { ...findings, partition, times } }));
    },
    [open, hrefOf(here)],
  );
  const { value: found, ended } = task;
  const where = found?.partition === undefined ? '' : ` of partition ${found.partition}`;
  const matches = `${formatCount(found?.rows.length)} ${found?.rows.length === 1 ? 'match' : 'matches'}`;
  return (
    <>
      <Problem text={task.problem} />
      <Notes notes={found?.notes} />
      <div class="pager">
        <span id="search-state" class="badge faint" role="status">
          {!ended ? 'Searching' : !found || found.rest ? 'Stopped' : found.complete ? 'Done' : 'Incomplete'}
        </span>
        {found && <progress aria-label="Searched" value={found.progress} />}
        <span id="extent">
          {found && `${matches} in ${counted(found.recordsRead, here.after ? 'more record' : 'record')}${where}`}
        </span>
        {!ended && <button onClick={task.stop}>Stop</button>}
        {ended && found?.rest && (
          <a class="button" href={hrefOf({ ...here, ...found.times, after: formatCursor(found.rest) })}>
            Search on
          </a>
        )}
        <Download open={open} rows={found?.rows} />
      </div>
      <RecordList open={open} rows={found?.rows} />
    </>
  );
}
