import { assembleLog } from '../assemble.ts';
import type { Materials, OpenLog } from '../assemble.ts';
import { parseCheckpoint } from '../state/checkpoint.ts';
import type { LogContext } from '../context.ts';
import {
  checkIdentity,
  finishRemoval,
  readIdentityFile,
  readLogIdentity,
  writeIdentity,
} from '../directory/identity.ts';
import {
  abortedFileName,
  CHECKPOINT_FILE,
  CLEANED_FILE,
  createEmpty,
  IDENTITY_FILE,
  isAbortedFile,
  REMOVING_FILE,
} from '../directory/layout.ts';
import { REPLICA_FILE, segmentFilesIn, segmentName, SPILL_FILE, unlessFull } from '../directory/layout.ts';
import type { LogEvents } from '../log.ts';
import { MirroredFile } from '../state/mirrored-file.ts';
import { applyPending } from './pending.ts';
import { unnamedProducerFiles } from '../producers/producer-file.ts';
import { Recovery } from './recovery.ts';

export interface OpenRequest extends Pick<Materials, 'cleaner' | 'onClosed' | 'settings'> {
  readonly dataPath: string;
  readonly events: LogEvents;
}

/** Makes a log or recovers it. A power cut at any point leaves something that the next call can finish. */
export async function openLog(context: LogContext, request: OpenRequest): Promise<OpenLog> {
  const { disk, identity, path, space, logger, name } = context;
  await space.withReserve(() => disk.makeDirectory(path));
  let names = await disk.list(path);
  if (names.includes(REMOVING_FILE)) {
    await finishRemoval(disk, path);
    names = [];
  }
  const named = await readIdentityFile(disk, `${path}/${IDENTITY_FILE}`);
  const owner = named ?? (await readLogIdentity(disk, path));
  if (owner) checkIdentity(path, owner, identity);

  if (!named) await disk.syncDirectory(request.dataPath);
  const hasSegments = names.some((each) => /^\d{20}\.log$/.test(each));
  if (!owner && hasSegments) logger.warn({ log: name }, 'Taking over segments that nothing names the topic of');
  if (!owner && !hasSegments) await space.withReserve(() => createEmpty(disk, `${path}/${segmentName(0, 'log')}`));
  // After a crash, names may be there that a power cut would still take away.
  await disk.syncDirectory(path);

  const [checkpointFile, text] = await space.withReserve(() => MirroredFile.open(disk, path, CHECKPOINT_FILE));
  const [replicaFile, replicaText] = await space.withReserve(() => MirroredFile.open(disk, path, REPLICA_FILE));
  const checkpoint = parseCheckpoint(path, text);
  if (checkpoint) checkIdentity(path, checkpoint.identity, identity);
  else if (named) logger.warn({ log: name }, 'The checkpoint is lost; scanning the whole log');
  if (checkpoint?.pending) await applyPending(context, checkpoint);
  if (checkpoint?.pending || !hasSegments) names = await disk.list(path);
  const indexed = checkpoint?.transactions?.aborted.files.map(({ baseOffset }) => abortedFileName(baseOffset));
  const unindexed = names.filter((each) => isAbortedFile(each) && !indexed?.includes(each));
  for (const scratch of [CLEANED_FILE, SPILL_FILE, ...unindexed, ...unnamedProducerFiles(names, checkpoint)])
    if (names.includes(scratch)) await disk.remove(`${path}/${scratch}`);

  const files = segmentFilesIn(names);
  const foreignGaps = !owner && hasSegments && request.settings.cleanup !== 'delete';
  const replaceable = request.events.replaceable?.() ?? false;
  const recovered = await new Recovery(context, { checkpoint, files, foreignGaps, replaceable }).run();
  const open = assembleLog(context, { ...request, recovered, checkpointFile, replicaFile, replicaText });
  try {
    // What recovery found is stored now, where that cannot wait.
    if (recovered.needsTruncation) await open.checkpointer.changeFiles({ kind: 'cut' }, []);
    else if (!checkpoint || checkpoint.pending) await open.checkpointer.save('both');
    // Made now, so that the first real save needs no space.
    if (replicaText === undefined) await space.withReserve(() => replicaFile.save('')).catch(unlessFull);
    if (!named || named.created !== identity.created)
      await space.withReserve(() => writeIdentity(disk, path, identity, open.log.format));
  } catch (error) {
    await open.log.abandon();
    throw error;
  }
  open.lifecycle.reportTo(request.events);
  return open;
}
