import { view } from '../../../../protocol/bytes.ts';
import { owned } from '../../../../protocol/messages/kafka.ts';
import { topic } from '../../../../protocol/messages/fields.ts';
import { matches } from '../../../../protocol/messages/shape.ts';
import { MAX_ITEMS, Reader, Writer } from './bytes.ts';
import { int16, int32, list, nullableBytes, rows, string, struct } from './schema.ts';
import type { Field } from './schema.ts';

/**
 * What consumers put in the bytes that a group passes between its members. Later versions only add fields at the end.
 * They are read for rights and for `logtopic groups`, and written to show our own members to Kafka's tools.
 */
export const CONSUMER = 'consumer';

const subscription = struct({ version: int16, topics: list(string), userData: nullableBytes });
const assignment = struct({
  version: int16,
  owns: rows({ topic: string, partitions: list(int32) }),
  userData: nullableBytes,
});

type Owned = (typeof assignment)['fallback']['owns'];

/** Members may send any bytes. Those that make no sense here name nothing. */
function readEach<T>({ codec, fallback }: Field<T>, messages: readonly Uint8Array[]): T[] {
  const budget = { items: MAX_ITEMS };
  return messages.map((bytes) => {
    try {
      return bytes.length === 0 ? fallback : codec.read(new Reader(bytes, budget));
    } catch {
      return fallback;
    }
  });
}

export function subscribedTopics(subscriptions: readonly Uint8Array[]): string[] {
  const topics = new Set(readEach(subscription, subscriptions).flatMap((each) => each.topics));
  return [...topics].filter((name) => matches(topic, name));
}

export function assignedPartitions(assignments: readonly Uint8Array[]): Owned[] {
  return readEach(assignment, assignments).map(({ owns }) => (matches(owned, owns) ? owns : []));
}

function write<T>({ codec }: Field<T>, value: T): Uint8Array {
  const writer = new Writer();
  codec.write(writer, value);
  const frame = writer.finish()[0] as Uint8Array;
  return view(frame, 4, frame.length - 4);
}

export const encodeSubscription = (topics: readonly string[]): Uint8Array =>
  write(subscription, { version: 0, topics, userData: null });
export const encodeAssignment = (owns: Owned): Uint8Array => write(assignment, { version: 0, owns, userData: null });
