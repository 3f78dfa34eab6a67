import type { Command } from 'commander';
import { usageError } from '../terminal/messages.ts';

export interface ArchiveFlags {
  endpoint?: string;
  region?: string;
  fromTopic?: string;
  topicId?: string;
}

export function addArchiveOptions(command: Command): void {
  command
    .option('--endpoint <url>', "for s3://, the store's address (env: AWS_ENDPOINT_URL)")
    .option('--region <name>', 'for s3:// (env: AWS_REGION)')
    .option('--from-topic <name>', 'for s3://, the archived topic, if there are several')
    .option('--topic-id <id>', 'for s3://, its id, if several have that name');
}

/** Throws if a directory is given with options that are for an archive. */
export function isArchive(address: string, { endpoint, region, fromTopic, topicId }: ArchiveFlags): boolean {
  if (address.startsWith('s3://')) return true;
  if ((endpoint ?? region ?? fromTopic ?? topicId) === undefined) return false;
  throw usageError(
    `--endpoint, --region, --from-topic and --topic-id are for s3:// addresses, and ${address} is none.`,
  );
}
