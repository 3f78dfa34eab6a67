import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { BATCH_HEADER_BYTES, Field, recordBytes, stampCrc } from '../../protocol/records/batch.ts';
import { concat, writeInt16, writeInt32 } from '../../protocol/bytes.ts';
import { CODECS, compress } from '../../protocol/codecs/codecs.ts';
import type { Codec } from '../../protocol/codecs/codecs.ts';

/** The header of `plain`, before a body that is said to be in `codec`. */
export function withBody(plain: Uint8Array, codec: Codec, body: Uint8Array) {
  const bytes = concat([plain.subarray(0, BATCH_HEADER_BYTES), body]);
  writeInt32(bytes, Field.length, bytes.length - 12);
  writeInt16(bytes, Field.attributes, CODECS.indexOf(codec));
  stampCrc(bytes);
  return bytes;
}

/** Small records whose offset deltas are all 0, as old releases of sarama wrote them. */
export function unnumbered(codec: Codec, values: string[], timestamp: number) {
  const records = values.map((value) => ({ key: 'k', value, timestamp }));
  const body = concat(records.map((record) => recordBytes(buildBatch([record]))));
  return withBody(buildBatch(records), codec, compress(codec, body));
}

export function inTwoGzipMembers(plain: Uint8Array) {
  const body = recordBytes(plain);
  return withBody(plain, 'gzip', concat([compress('gzip', body.subarray(0, 3)), compress('gzip', body.subarray(3))]));
}

/** A legal batch with one record of this many zeros. */
export function inflatingTo(bytes: number, codec: Codec = 'zstd') {
  return buildBatch([{ value: new Uint8Array(bytes) }], { codec });
}
