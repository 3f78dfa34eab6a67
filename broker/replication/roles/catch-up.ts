/** After an election that may have lost records, the winner first takes what the archive has. No offset that is safe there is reused. */
import { concat } from '../../../protocol/bytes.ts';
import { hasCode } from '../../../protocol/errors.ts';
import type { LogtopicError } from '../../../protocol/errors.ts';
import * as batch from '../../../protocol/records/batch.ts';
import type { PartitionStatus } from '../../../crds/partition.ts';
import { unavailable } from '../../archive/bucket/bucket.ts';
import type { Contents } from '../../archive/format/contents.ts';
import type { ArchiveReader } from '../../archive/read/archive-reader.ts';
import { bridged, readCommitted } from '../../archive/read/committed-batches.ts';
import type { OffsetRange } from '../../log/log.ts';
import type { Replica } from '../replica/replica.ts';
import { sharedEnd } from '../rules/alignment.ts';

interface Ahead {
  readonly reader: ArchiveReader;
  readonly contents: Contents;
  readonly endOffset: number;
  /** The offsets of the replica's own records that still count. */
  readonly own: OffsetRange;
}

/** Gives nothing if the replica has all that the archive does, or that is another's. Rejects if it cannot be read. */
export async function archiveAhead(replica: Replica, status = replica.state.status): Promise<Ahead | undefined> {
  const { context, log, settings, spec, state, ended } = replica;
  if (!settings.archive) return undefined;
  const reader = context.archives.open(settings.archive, spec, ended, state.history);
  const [contents, owner] = await Promise.all([reader.archive.look(), context.archives.access.owner()]);
  if (contents.head.claims.at(-1)?.owner !== owner) return undefined;
  const floor = status?.archive?.url === settings.archive.url ? status.archive.floor : 0;
  const endOffset = Math.max(contents.endOffset, floor);
  const { history } = contents;
  const isLater = (history.at(-1)?.epoch ?? 0) > (state.history.at(-1)?.epoch ?? 0);
  const ours = { history: state.history, startOffset: log.startOffset, endOffset: log.endOffset };
  const shared = isLater ? sharedEnd(ours, { history, startOffset: 0, endOffset }) : log.endOffset;
  const own = { from: Math.max(log.startOffset, floor, contents.floor), to: shared };
  return shared < endOffset ? { reader, contents, endOffset, own } : undefined;
}

/** It may be cut short at any point, and is then done again. */
export async function catchUp(replica: Replica, status: PartitionStatus): Promise<void> {
  const ahead = await archiveAhead(replica, status);
  if (!ahead) return;
  const { context, log, name, settings } = replica;
  const { reader, contents, endOffset, own } = ahead;
  // The statuses are from before the archive's time, which the archiver reports.
  if ((contents.history.at(-1)?.epoch ?? 0) >= status.epoch) return;
  const whole = contents.endOfRun(own.from, 'all', log.damaged);
  if (whole < own.to) throw notWhole(reader, `Offset ${whole} is missing from`);
  context.system.logger.warn({ partition: name, from: log.endOffset, endOffset }, "going on from the archive's end");
  const history = contents.history.filter(({ startOffset }) => startOffset < endOffset);
  if (settings.cleanup !== 'delete' && !status.archive?.tiered) await refill(replica, ahead, history, status.epoch);
  else {
    await log.raiseFormat();
    await log.restartAt(endOffset);
    await replica.save({ history });
  }
  const last = contents.pieceFrom(endOffset - 1);
  const { producers } = (last && (await reader.archive.describe(last.object))) ?? {};
  if (producers) await log.importProducers(Buffer.from(producers, 'base64'));
}

function notWhole({ archive: { place } }: ArchiveReader, what: string): LogtopicError {
  const remedy = "Put the objects back, or remove archive to go on from this replica's own end.";
  return unavailable('ArchiveDamaged', `${what} ${place.url}/${place.folder}. ${remedy}`);
}

/** A compacted log stays whole on the volume. What it had may be values whose tombstones the archive has dropped. */
async function refill(
  replica: Replica,
  { reader, contents, endOffset }: Ahead,
  history: Contents['history'],
  epoch: number,
): Promise<void> {
  const { log, state } = replica;
  const floor = Math.max(contents.floor, contents.endOffset < endOffset ? endOffset : 0);
  const source = { limit: endOffset, generation: contents.generation?.id };
  const read = async (offset: number): ReturnType<typeof readCommitted> =>
    offset < endOffset ? readCommitted(reader, offset, source) : { batches: [], nextOffset: offset };
  // The log may be the last good copy, and is about to be emptied.
  try {
    for (let offset = floor; offset < endOffset;) offset = (await read(offset)).nextOffset;
  } catch (error) {
    throw hasCode(error, 'DATA_DAMAGED')
      ? notWhole(reader, `Offset ${String(error.details.from)} is damaged in`)
      : error;
  }
  let next = await read(floor);
  // A trim may lie inside the first batch.
  const startOffset = Math.min(floor, ...next.batches.slice(0, 1).map((bytes) => batch.baseOffset(bytes)));
  await log.restartAt(startOffset);
  await replica.save({ history, trimmedOffset: startOffset < floor ? floor : state.trimmedOffset });
  for (; log.endOffset < endOffset; next = await read(next.nextOffset)) {
    const batches = bridged(next.batches, log.endOffset, next.nextOffset < endOffset ? 0 : endOffset);
    for (const bytes of batches) {
      const start = history.findLast((entry) => entry.startOffset <= batch.baseOffset(bytes));
      batch.stampLeaderEpoch(bytes, 0, start?.epoch ?? 0);
    }
    log.appendCopied(concat(batches), { epoch, sparse: true });
    await log.flush();
  }
}
