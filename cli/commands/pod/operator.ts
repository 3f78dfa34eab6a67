import { InvalidArgumentError, Option } from 'commander';
import type { Command } from 'commander';
import { METRICS_PORT } from '../../../crds/names.ts';
import { parseDuration, parseWholeNumber } from '../../flags/values.ts';

interface Flags {
  brokerImage: string;
  brokerPullPolicy: string;
  scrapeAnnotations?: boolean;
  watchNamespace?: string[];
  lease?: { namespace: string; name: string };
  kubeconfig?: string;
  maxConcurrentUpgrades: number;
  resync: number;
  host: string;
  metricsPort: number;
  logLevel?: 'debug' | 'info' | 'warn' | 'error';
}

const NAME = '[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?';

function collectNamespace(text: string, previous: string[] = []): string[] {
  if (new RegExp(`^${NAME}$`).test(text)) return [...previous, text];
  throw new InvalidArgumentError('Give the name of one namespace.');
}

function parseLease(text: string): Flags['lease'] {
  const [, namespace, name] = new RegExp(`^(${NAME})/(${NAME})$`).exec(text) ?? [];
  if (namespace && name) return { namespace, name };
  throw new InvalidArgumentError('Give NAMESPACE/NAME.');
}

function atLeast(min: number, parse: (text: string) => number, least: string): (text: string) => number {
  return (text) => {
    if (parse(text) >= min) return parse(text);
    throw new InvalidArgumentError(`Give at least ${least}.`);
  };
}

export function define(command: Command): void {
  const resync = new Option('--resync <duration>', 'how often a steady broker set is looked at');
  command
    .description('turn the LogTopics of a cluster into brokers (the Helm chart runs this)')
    .requiredOption('--broker-image <image>', 'for topics that do not set brokers.image')
    .addOption(
      new Option('--broker-pull-policy <policy>', 'for brokers')
        .choices(['Always', 'IfNotPresent', 'Never'])
        .default('IfNotPresent'),
    )
    .option('--scrape-annotations', "put prometheus.io/scrape and prometheus.io/port on the brokers' pods")
    .option('--watch-namespace <name>', 'manage only this namespace (repeatable; default: all)', collectNamespace)
    .option('--lease <namespace/name>', 'work only while holding this Lease', parseLease)
    .option('--kubeconfig <file>', "the cluster to manage (default: the pod's own)")
    .option(
      '--max-concurrent-upgrades <count>',
      'broker sets that roll to a new image at once',
      atLeast(1, parseWholeNumber, '1'),
      3,
    )
    .addOption(resync.argParser(atLeast(1000, parseDuration, '1s')).default(20_000, '20s'))
    .option('--host <address>', 'where /metrics, /healthz and /readyz listen, or all', '127.0.0.1')
    .option('--metrics-port <port>', 'their port; 0 takes a free one', parseWholeNumber, METRICS_PORT)
    .addOption(new Option('--log-level <level>', 'default: info').choices(['debug', 'info', 'warn', 'error']))
    .action(run);
}

async function run(flags: Flags): Promise<void> {
  const stop = new AbortController();
  for (const signal of ['SIGTERM', 'SIGINT']) process.once(signal, () => stop.abort());
  const [{ runOperator }, { createLogger }] = await Promise.all([
    import('../../../operator/main.ts'),
    import('../../../broker/system/node-system.ts'),
  ]);
  await runOperator({
    kubeconfig: flags.kubeconfig,
    namespaces: flags.watchNamespace ?? [],
    lease: flags.lease,
    image: flags.brokerImage,
    imagePullPolicy: flags.brokerPullPolicy,
    scrapeAnnotations: flags.scrapeAnnotations,
    maxConcurrentUpgrades: flags.maxConcurrentUpgrades,
    resyncMs: flags.resync,
    listen: { host: flags.host === 'all' ? undefined : flags.host, port: flags.metricsPort },
    logger: createLogger({ level: flags.logLevel }),
    signal: stop.signal,
  }).finally(() => {
    // A request for the lease has no timeout, and must not keep a process alive that no longer works.
    setTimeout(() => process.exit(), 1000).unref();
  });
}
