import type { Command } from 'commander';
import { addClusterOptions, usesCluster } from '../flags/cluster.ts';
import type { ClusterFlags } from '../flags/cluster.ts';
import { collect } from '../flags/values.ts';

export function define(command: Command): void {
  command
    .description('show what a LogTopic would get or, on a cluster, what would grow, restart or be deleted')
    .requiredOption('-f, --file <file>', 'LogTopics in YAML, or - for standard input (repeatable)', collect)
    .option('--json', 'print one JSON object a line, one for each broker set');
  addClusterOptions(command)
    .addHelpText('after', '\nExamples:\n  logtopic plan -f orders.yaml\n  logtopic plan -f orders.yaml -n shop')
    .action(async (flags: ClusterFlags & { file: string[]; json?: true }) => {
      const { readTopicFile } = await import('../../broker/local/topic-files.ts');
      const files = await Promise.all(
        flags.file.map((file) => (file === '-' ? readTopicFile('standard input', process.stdin) : readTopicFile(file))),
      );
      if (usesCluster(flags)) return (await import('../plan/live.ts')).planLive(files, flags);
      (await import('../plan/sizing.ts')).planSizing(files, flags);
    });
}
