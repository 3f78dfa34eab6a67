/** Reads the headers that a worker adds to a record on which it gives up. */
import type { ProducerRecord } from '../../client/producer/record.ts';
import { exactText } from '../../protocol/bytes.ts';
import type { StoredRecord } from '../../protocol/records/records.ts';
import { parsePlace } from './positions.ts';
import type { Place } from './row.ts';

const PREFIX = 'logtopic-dead-';

export interface Origin extends Place {
  readonly topic: string;
}

export function originOf({ headers }: StoredRecord): Origin | undefined {
  const fact = (name: string): string | undefined => {
    const value = headers.findLast(({ key }) => key === PREFIX + name)?.value;
    return value ? exactText(value) : undefined;
  };
  const [topic, place] = [fact('topic'), parsePlace(`${fact('partition')}/${fact('offset')}`)];
  return topic && place ? { topic, ...place } : undefined;
}

/** The record as it was before it failed. */
export function revived({ key, value, headers, timestamp }: StoredRecord): ProducerRecord {
  return { key, value, timestamp, headers: headers.filter((header) => !header.key.startsWith(PREFIX)) };
}
