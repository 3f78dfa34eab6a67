/** `logtopic verify s3://…`: reads every object that counts, and prints the LogTopic that restores them. */
import { stringify } from 'yaml';
import { LogtopicError } from '../../protocol/errors.ts';
import { sum } from '../../util/collections.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { logTopicOf } from '../backup/saved-spec.ts';
import type { ArchiveFlags } from '../flags/archive.ts';
import { formatBytes, formatCount } from '../terminal/format.ts';
import { note, printJson } from '../terminal/messages.ts';
import { Progress } from '../terminal/progress.ts';
import { openSource } from './source.ts';
import type { Source } from './source.ts';

export async function verifyArchive(address: string, flags: ArchiveFlags & { json?: true }): Promise<void> {
  const source = await openSource(address, flags, undefined);
  const { topic, topicId, saved } = source;
  const totalBytes = sum(source.partitions, (log) => log.sizeFrom(0));
  const progress = new Progress(totalBytes);
  let doneBytes = 0;
  const faults = await forEachLimited(source.partitions, (log) =>
    log.check(0, (bytes) => progress.update((doneBytes += bytes), topic)),
  ).finally(() => progress.clear());
  const partitions = source.partitions.map(({ startOffset, endOffset, contents, damaged }, partition) => {
    const disowned = contents.objects.filter((object) => contents.isDisowned(object)).length;
    return { partition, startOffset, endOffset, objects: contents.objects.length, disowned, damaged };
  });
  const groups = new Set(saved?.offsets.map(({ group }) => group)).size;
  const logTopic = restoring(source, flags);
  if (flags.json) printJson({ topic, topicId, partitions, groups, logTopic });
  else process.stdout.write(stringify(logTopic, { aliasDuplicateObjects: false }));
  for (const { partition, startOffset, endOffset, objects, disowned } of partitions) {
    const given = disowned > 0 ? `, of which ${disowned} hold records that a recovery gave up` : '';
    note(
      `${topic}-${partition}: offsets from ${startOffset} up to ${endOffset}, in ${formatCount(objects, 'object')}${given}.`,
    );
  }
  for (const field of ['endpoint', 'region'] as const) {
    const [given, printed] = [flags[field], logTopic.spec.restoreFrom[field]];
    if (given !== undefined && given !== printed)
      note(`restoreFrom has the saved ${field}, ${printed}. Change it to ${given} if the brokers are to use that.`);
  }
  if (!saved) note('the spec and the groups were never saved, so the LogTopic has only what a restore needs.');
  for (const fault of faults.flat()) note(`${fault}.`);
  if (faults.flat().length > 0) {
    const message = 'The archive is damaged. Put the objects back, as from older versions in the bucket.';
    throw new LogtopicError('DATA_DAMAGED', message);
  }
  note(`no damage in ${formatBytes(doneBytes)}, with the offsets of ${formatCount(groups, 'group')}.`);
}

/** The saved one, with a `restoreFrom` that names this archive. */
function restoring(
  { url, topic, topicId, saved, partitions }: Source,
  { endpoint, region }: ArchiveFlags,
): { spec: { partitions: number; restoreFrom: Pick<ArchiveFlags, 'endpoint' | 'region'> } } {
  const logTopic = logTopicOf(saved?.logTopic ?? topic, saved?.declared);
  const { keepLocal: _keepLocal, every: _every, takeOverFrom: _from, ...store } = logTopic.spec.archive ?? {};
  const restoreFrom = { endpoint, region, ...store, url, topic, topicId };
  return { ...logTopic, spec: { ...logTopic.spec, partitions: partitions.length, restoreFrom } };
}
