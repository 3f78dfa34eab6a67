import type { Command } from 'commander';
import { KAFKA_PORT } from '../../crds/names.ts';
import { addClusterOptions } from '../flags/cluster.ts';
import { lazily } from '../flags/lazily.ts';
import { between } from '../flags/values.ts';

const EXAMPLES = `
It signs in for each connection, so Kafka's tools need neither TLS nor SASL. Any program on this machine can use it
until Ctrl-C.

Examples:
  logtopic proxy orders -n shop
  kcat -b 127.0.0.1:9092 -L`;

export function define(command: Command): void {
  command
    .description("give Kafka's clients on this machine an address for brokers on a cluster")
    .argument('[topic]', "any topic of the broker set (default: the namespace's only set)")
    .option('--port <port>', 'on 127.0.0.1; 0 takes a free one', between(0, 65_535), KAFKA_PORT)
    .option('--token-file <file>', 'sign in with this token, and not with all the rights that you could give yourself')
    .addHelpText('after', EXAMPLES)
    .action(lazily(() => import('../proxy/run.ts'), 'runProxy'));
  addClusterOptions(command);
}
