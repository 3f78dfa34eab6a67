import type { ProducerRecord } from '../../client/producer/record.ts';
import { parsePartition } from './positions.ts';

/** A record as it is typed. */
export interface Draft {
  readonly key: string;
  readonly value: string;
  readonly nullValue: boolean;
  /** One `name: value` on each line. */
  readonly headers: string;
  readonly partition: string;
}

export const EMPTY_DRAFT: Draft = { key: '', value: '', nullValue: false, headers: '', partition: '' };

export function recordOf({ key, value, nullValue, headers, partition }: Draft): ProducerRecord {
  const lines = headers.split('\n').filter((line) => line.trim() !== '');
  return {
    key: key || null,
    value: nullValue ? null : value,
    headers: lines.map(headerOf),
    partition: parsePartition(partition),
  };
}

function headerOf(line: string): { key: string; value: string } {
  const [, key, value] = /^([^:]+): ?(.*)$/s.exec(line) ?? [];
  if (key !== undefined && value !== undefined) return { key: key.trim(), value };
  throw new Error(`Write the header ${JSON.stringify(line)} as name: value.`);
}
