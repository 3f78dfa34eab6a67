/** The LogTopic that a backup keeps beside its records. */
import { withFile } from '../../broker/log/directory/layout.ts';
import { GROUP } from '../../crds/names.ts';
import type { TopicSpec } from '../../crds/resolve.ts';
import { hasCode } from '../../protocol/errors.ts';
import type { BackupJob } from './jobs.ts';

export const SPEC_FILE = 'logtopic.json';

/** It leaves out `restoreFrom`, which has done its work. */
export function logTopicOf(name: string, declared = '{}'): { spec: TopicSpec } & Record<string, unknown> {
  const { restoreFrom: _, ...spec } = JSON.parse(declared) as TopicSpec;
  return { apiVersion: `${GROUP}/v1`, kind: 'LogTopic', metadata: { name }, spec };
}

/** Brokers of an earlier release do not know the spec, and an earlier run's then stays. */
export async function saveSpec({ cluster, disk, directory, topic, wait, note }: BackupJob): Promise<void> {
  const answer = await cluster.callAny('declaredTopic', { topic }, wait).catch((error: unknown) => {
    if (!hasCode(error, 'UNSUPPORTED')) throw error;
  });
  const { logTopic = topic, declared, withheld = [] } = answer?.reply ?? {};
  if (declared === undefined) return;
  if (withheld.length > 0) note(`${SPEC_FILE} lacks ${withheld.join(' and ')}, which only an admin may see.`);
  const path = `${directory}/${SPEC_FILE}`;
  await withFile(disk.open(`${path}.new`, 'create'), async (file) => {
    await file.write([Buffer.from(`${JSON.stringify(logTopicOf(logTopic, declared), null, 2)}\n`)], 0);
    await file.sync();
  });
  await disk.rename(`${path}.new`, path);
}
