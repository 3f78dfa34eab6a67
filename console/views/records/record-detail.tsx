import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { exactText } from '../../../protocol/bytes.ts';
import type { StoredRecord } from '../../../protocol/records/records.ts';
import { hrefOf } from '../../address.ts';
import { formatCount } from '../../format.ts';
import { originOf, revived } from '../../records/dead-letter.ts';
import type { Origin } from '../../records/dead-letter.ts';
import { copy, jsonLineOf } from '../../records/export.ts';
import { excerptOf, formatPlace } from '../../records/row.ts';
import type { Row } from '../../records/row.ts';
import { addressOf, send } from '../../records/send.ts';
import { wholeRecord } from '../../records/source.ts';
import { visible } from '../../records/text.ts';
import { perform } from '../../session/outcomes.ts';
import { may } from '../../session/rights.ts';
import { Change } from '../../widgets/change.tsx';
import type { Plan } from '../../widgets/change.tsx';
import { Name } from '../../widgets/figures.tsx';
import { useSession, useTask } from '../../widgets/hooks.ts';
import { Problem } from '../../widgets/messages.tsx';
import { Contents } from './contents.tsx';
import type { OpenSource } from './use-source.ts';

const VALUE_BYTES = 256 * 1024;
const FIELD_BYTES = 4 * 1024;
const MAX_HEADERS = 100;

const encoder = new TextEncoder();

export function RecordDetail({ open, row }: { open: OpenSource; row: Row }): VNode {
  const { value, problem } = useTask<{ topic: string; record: StoredRecord }>(
    async (signal, show) => {
      const source = open(signal);
      show({ value: { topic: source.topic, record: await wholeRecord(source, row) } });
    },
    [open, row.partition, row.offset],
  );
  const [raw, setRaw] = useState(false);
  const fields = useMemo(() => value && <Fields record={value.record} raw={raw} />, [value, raw]);
  if (!value) return problem ? <Problem text={problem} /> : <p class="note">Reading…</p>;
  const { topic, record } = value;
  const [text, origin] = [record.value && exactText(record.value), originOf(record)];
  const copying = (what: () => string) => (): void => void perform('Copying', () => copy(what()));
  return (
    <div class="detail">
      {origin && <DeadLetter record={record} origin={origin} />}
      {fields}
      <div class="controls">
        {text && <button onClick={copying(() => text)}>Copy value</button>}
        <button onClick={copying(() => jsonLineOf(record, row.partition))}>Copy record</button>
        <a class="button" href={hrefOf(addressOf(topic, row))}>
          Link
        </a>
        {text && /^\s*[{[]/.test(text) && (
          <label class="check">
            <input type="checkbox" checked={raw} onChange={({ currentTarget }) => setRaw(currentTarget.checked)} />
            As stored
          </label>
        )}
      </div>
    </div>
  );
}

function Fields({ record: { key, value, headers, timestamp }, raw }: { record: StoredRecord; raw: boolean }): VNode {
  const lines = headers.slice(0, MAX_HEADERS).map((header) => (
    <>
      <Contents of={excerptOf(encoder.encode(header.key), FIELD_BYTES)} />:{' '}
      <Contents of={excerptOf(header.value, FIELD_BYTES)} />
    </>
  ));
  if (headers.length > lines.length) lines.push(<>and {formatCount(headers.length - lines.length)} more</>);
  const entries = {
    Key: [<Contents of={excerptOf(key, FIELD_BYTES)} layout="lines" />],
    Value: [<Contents of={excerptOf(value, VALUE_BYTES)} layout={raw ? 'lines' : 'json'} />],
    ...(lines.length > 0 && { Headers: lines }),
    Timestamp: [timestamp],
  };
  return (
    <dl>
      {Object.entries(entries).map(([name, parts]) => (
        <>
          <dt>{name}</dt>
          <dd>
            {parts.map((part) => (
              <pre>{part}</pre>
            ))}
          </dd>
        </>
      ))}
    </dl>
  );
}

function DeadLetter({ record, origin }: { record: StoredRecord; origin: Origin }): VNode {
  const { connection, status } = useSession();
  const { topic } = origin;
  // Anyone who may produce can write such headers, and a send would make the topic that they name.
  const exists = status.topics.some((each) => each.topic === topic);
  const plan = (): Plan => ({
    question: `Send it back to ${visible(topic)}?`,
    effect: <p>Every group that reads that topic gets it as a new record. The dead letter stays here.</p>,
    obstacle:
      exists && may(status.caller, 'produce', topic) ? undefined : 'You may not produce to any topic of that name.',
    verb: 'Send',
    apply: () => send(connection.client, topic, revived(record)),
  });
  return (
    <div class="controls">
      <p>
        A dead letter from <Name text={`${topic} ${formatPlace(origin)}`} to={addressOf(topic, origin)} />
      </p>
      <Change action={`Sending ${formatPlace(origin)} back to ${topic}`} button="Send back" plan={plan} />
    </div>
  );
}
