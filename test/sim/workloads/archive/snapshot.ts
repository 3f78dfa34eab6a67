import { Contents } from '../../../../broker/archive/format/contents.ts';
import { parseDescription } from '../../../../broker/archive/format/documents.ts';
import * as keys from '../../../../broker/archive/format/keys.ts';
import { committedOnly } from '../../../../broker/log/transactions/committed.ts';
import { batchesIn } from '../../../../protocol/records/batch.ts';
import { decodeRecords } from '../../../../protocol/records/records.ts';
import { textOf } from '../../cluster.ts';
import type { SimBucket } from '../../fakes/bucket.ts';
import type { Read } from './ledger.ts';

const descriptions = new WeakMap<object, ReturnType<typeof parseDescription>>();
const decoded = new WeakMap<object, Read[]>();

function describe(bucket: SimBucket, folder: string, object: keys.ArchiveObject) {
  const stored = bucket.objects.get(folder + keys.descriptionKey(object))!;
  if (!descriptions.has(stored)) descriptions.set(stored, parseDescription(stored.bytes));
  return descriptions.get(stored)!;
}

/** A partition's archive as a restore would find it if the cluster were lost this very moment. */
export function contentsNow(bucket: SimBucket, folder: string) {
  const under = (prefix: string) => bucket.keys(folder + prefix).map((key) => key.slice((folder + prefix).length));
  const objects = under('index/').map((name) => keys.parseDescriptionName({ name, size: 0, storedAt: 0 })!);
  const latest = objects.toSorted(keys.compareWriters).at(-1);
  return new Contents(keys.parseHead(under('head/')), objects, latest ? describe(bucket, folder, latest).history : []);
}

/** Gives a text if they cannot all be read. */
export function recordsNow(bucket: SimBucket, folder: string, contents: Contents) {
  const records: Read[] = [];
  for (let offset = contents.floor; offset < contents.endOffset;) {
    const piece = contents.pieceFrom(offset);
    if (!piece || piece.from > offset) return `it has a hole at offset ${offset}`;
    const stored = bucket.objects.get(folder + keys.dataKey(piece.object));
    if (!stored) return `the data of offset ${offset} is gone`;
    if (!decoded.has(stored)) {
      const { aborted = [] } = describe(bucket, folder, piece.object);
      const all = [...batchesIn(committedOnly(stored.bytes.slice(), aborted))].flatMap((bytes) => decodeRecords(bytes));
      decoded.set(
        stored,
        all.map(({ offset, key, value }) => ({ offset, key: textOf(key), value: textOf(value) })),
      );
    }
    records.push(...decoded.get(stored)!.filter((record) => record.offset >= offset && record.offset < piece.to));
    offset = piece.to;
  }
  return records;
}
