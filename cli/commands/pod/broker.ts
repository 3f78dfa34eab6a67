import type { Command } from 'commander';
import type { PodFlags } from '../../../broker/pod/run.ts';
import { KAFKA_PORT } from '../../../crds/names.ts';

export function define(command: Command): void {
  command
    .description("run one broker in a pod (the operator's pods run this; on your machine, use serve)")
    .requiredOption('--namespace <name>', "the pod's namespace")
    .requiredOption('--set <name>', 'its StatefulSet')
    .requiredOption('--pod <name>', "its own name, which ends in the broker's number")
    .requiredOption('--claim <name>', 'its volume claim')
    .requiredOption('--domain <name>', "the headless Service under which the set's pods have names")
    .requiredOption('--data <dir>', 'where the volume is mounted')
    .option('--kafka', `also speak Kafka's protocol, on port ${KAFKA_PORT}`)
    .action(async (flags: PodFlags) => {
      // Before anything is loaded: a container's first process ignores the signals that it has no handler for.
      const stop = new AbortController();
      for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => stop.abort());
      await (await import('../../../broker/pod/run.ts')).runInPod(flags, stop);
    });
}
