import { setTimeout } from 'node:timers/promises';
import { produce } from './broker.ts';
import type { Broker } from './broker.ts';

export const KEYED = 'accounts';
const SEGMENT_MIB = 2;
const FILLER = new Uint8Array(256 * 1024);
const FILLERS = ((SEGMENT_MIB + 1) * 1024 * 1024) / FILLER.length;
const LIMIT_MS = 600_000;

/** Filled under `delete`, and then switched to `compact`, so that one compaction does all the work. */
export function keyedSpec(cleanup: 'delete' | 'compact'): object {
  return { cleanup, segment: { size: `${SEGMENT_MIB}Mi` } };
}

const keyAt = (index: number, keys: number): string => `account-${10_000_000 + (index % keys)}`;
const valueAt = (index: number): string => `{"n":${100_000_000 + index}}`;

/** Writes every key twice, and then enough besides that all of them lie in closed segments. */
export async function writeKeys({ client }: Broker, keys: number): Promise<void> {
  await produce(client, { topic: KEYED, to: 2 * keys }, (i) => ({ key: keyAt(i, keys), value: valueAt(i) }));
  await produce(client, { topic: KEYED, to: FILLERS }, () => ({ key: 'filler', value: FILLER }));
}

/** Gives the seconds that the broker says its first compaction took, within `pollMs` of its end. */
export async function untilCompacted(broker: Broker, pollMs: number): Promise<number> {
  for (let waitedMs = 0; waitedMs < LIMIT_MS; waitedMs += pollMs) {
    await setTimeout(pollMs);
    const seconds = await broker.metric('logtopic_compaction_seconds_total', `topic="${KEYED}"`);
    if (seconds > 0) return seconds;
  }
  throw new Error(`No compaction ended within ${LIMIT_MS / 1000} s`);
}

/** Throws unless exactly the newer record of each key is left. */
export async function checkCompacted({ client }: Broker, keys: number): Promise<void> {
  let next = keys;
  for await (const batch of client.consume({ topic: KEYED, untilEnd: true })) {
    for (const record of batch.records) {
      if (record.offset >= 2 * keys) break;
      const sampled = next % 64 === 0;
      if (
        record.offset !== next ||
        (sampled && (record.keyText() !== keyAt(next, keys) || record.text() !== valueAt(next)))
      ) {
        throw new Error(`After compaction, offset ${record.offset} is not the record that was due at ${next}`);
      }
      next++;
    }
  }
  if (next !== 2 * keys) throw new Error(`Compaction left ${next - keys} of ${keys} keys`);
}
