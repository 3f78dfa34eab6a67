/** The archive's JSON objects. No I/O. */
import { historyShape } from '../../../protocol/messages/peer.ts';
import { MAX_PARTITIONS, offset, partition, producerId, topic, topicId } from '../../../protocol/messages/fields.ts';
import { boolean, integer, list, matches, object, optional, text } from '../../../protocol/messages/shape.ts';
import type { Infer, Shape } from '../../../protocol/messages/shape.ts';
import { crc32c } from '../../../protocol/records/crc32c.ts';
import { jsonOf } from '../../../util/json.ts';

/** Whole batches that are read, and checked, together. Its CRC also covers their offsets and epochs. */
const chunk = object({
  endOffset: offset,
  position: integer(),
  size: integer(),
  crc: integer(-(2 ** 31)),
  maxTimestamp: integer(-1),
});

const description = object({
  /** Of its data, so that no other object's description passes for it. */
  key: text(200),
  chunks: list(chunk, Infinity),
  records: integer(),
  largestBatch: integer(),
  /** Whether some of its offsets have no record. */
  thinned: boolean,
  /** Where each of the writer's leader epochs starts. */
  history: historyShape,
  /** Present if it may have transactional batches: the aborted transactions, wherever their markers lie. */
  aborted: optional(
    list(object({ producerId, firstOffset: offset, lastOffset: offset, stableOffset: offset }), Infinity),
  ),
  /** `Log.exportProducers` at its end, in base64. */
  producers: text(2 ** 24),
});

const savedTopic = object({
  topic,
  topicId,
  partitions: integer(1, MAX_PARTITIONS),
  compacted: boolean,
  /** The LogTopic's name, and its spec as JSON. */
  logTopic: text(253),
  declared: optional(text(2 ** 24)),
  offsets: list(object({ group: text(1_000), partition, offset }), Infinity),
});

export type Chunk = Infer<typeof chunk>;
export type Description = Infer<typeof description>;
export type History = Description['history'];
export type SavedTopic = Infer<typeof savedTopic>;

const checksumOf = (body: object): number => crc32c(Buffer.from(JSON.stringify(body)));

export function encodeDocument(body: Description | SavedTopic): Uint8Array {
  return Buffer.from(JSON.stringify({ checksum: checksumOf(body), ...body }));
}

/** Gives `undefined` if it is damaged. */
function parse<T>(shape: Shape<T>, bytes: Uint8Array): T | undefined {
  const { checksum, ...body }: Record<string, unknown> = { ...(jsonOf(Buffer.from(bytes).toString()) as object) };
  return checksum === checksumOf(body) && matches(shape, body) ? body : undefined;
}

export const parseDescription = (bytes: Uint8Array): Description | undefined => parse(description, bytes);
export const parseSavedTopic = (bytes: Uint8Array): SavedTopic | undefined => parse(savedTopic, bytes);
