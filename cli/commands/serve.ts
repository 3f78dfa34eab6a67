import { hostname } from 'node:os';
import { Option } from 'commander';
import type { Command } from 'commander';
import { isLoopback } from '../../broker/listeners/http/origins.ts';
import type { LocalSetOptions } from '../../broker/local/local-set.ts';
import { METRICS_PORT, WIRE_PORT } from '../../crds/names.ts';
import { messageOf } from '../../protocol/errors.ts';
import { between, collect } from '../flags/values.ts';
import { usageError } from '../terminal/messages.ts';

interface ServeOptions {
  file?: string[];
  data: string;
  port: number;
  metricsPort?: number;
  kafkaPort?: number;
  brokers: number;
  allowOrigin?: string[];
  host: string;
  allowHost?: string[];
  tokens?: boolean;
  allowAnyone?: boolean;
  tlsCert?: string;
  tlsKey?: string;
  tlsCa?: string;
}

const MAX_PORT = 65_535;
const MAX_BROKERS = 32;
const parsePort = between(0, MAX_PORT);

const EXAMPLES = `
Examples:
  logtopic serve
  logtopic serve -f orders.yaml --brokers 3 --data /tmp/orders

Environment:
  LOGTOPIC_LOG_LEVEL     debug, info, warn, error or silent
  LOGTOPIC_SENDFILE=off  send records by reading and writing`;

export function define(command: Command): void {
  command
    .description('run brokers on this machine')
    .option(
      '-f, --file <file>',
      'LogTopics in YAML, watched for edits (repeatable); without it, topics are made on first use',
      collect,
    )
    .option('--data <dir>', 'where the records are kept', 'data')
    .option('--port <port>', 'for clients; 0 takes a free one', parsePort, WIRE_PORT)
    .option(
      '--metrics-port <port>',
      `for /metrics, /healthz and /readyz (default: ${METRICS_PORT}, or a free one with --port 0)`,
      parsePort,
    )
    .option('--kafka-port <port>', "also speak Kafka's protocol, usually on 9092; 0 takes a free one", parsePort)
    .option('--brokers <count>', 'processes to run; broker i adds 10 × i to each port', between(1, MAX_BROKERS), 1)
    .option(
      '--allow-origin <origin>',
      'let web pages from this origin connect, beside those on localhost (repeatable)',
      collect,
    )
    .option('--host <address>', 'where to listen; beyond loopback, it needs --tokens or --allow-anyone', '127.0.0.1')
    .option('--allow-host <name>', 'a name under which the brokers are reached (repeatable)', collect)
    .option('--tokens', 'ask every caller for a token; "logtopic token create" makes them')
    .addOption(
      new Option('--allow-anyone', 'let whoever can reach --host read and write everything').conflicts('tokens'),
    )
    .option('--tls-cert <file>', 'use TLS, with this certificate in PEM; it is read again when it changes')
    .option('--tls-key <file>', "the certificate's key")
    .option(
      '--tls-ca <file>',
      "the certificate's CA, by which brokers trust each other (default: its own chain, and the public CAs)",
    )
    .addHelpText('after', EXAMPLES)
    .action(serve);
}

function say(text: string): void {
  process.stderr.write(`logtopic: ${text}\n`);
}

function accessOf(options: ServeOptions): Pick<LocalSetOptions, 'host' | 'allowHosts' | 'access'> {
  const { host, allowHost = [], tokens, allowAnyone, tlsCert: cert, tlsKey: key, tlsCa: ca } = options;
  const exposed = !isLoopback(host);
  if (exposed && !tokens && !allowAnyone) {
    const message = `With --host ${host}, anyone who can reach this machine could read and write every topic. Add --tokens, or --allow-anyone if that is what you want.`;
    throw usageError(message);
  }
  const tls = cert !== undefined && key !== undefined ? { cert, key, ca } : undefined;
  if (!tls && (cert ?? key ?? ca) !== undefined) {
    throw usageError('TLS needs both --tls-cert and --tls-key.');
  }
  const ownNames = exposed ? [hostname(), host].filter((name) => /^[\w-]+(\.[\w-]+)*$/.test(name)) : [];
  return { host, allowHosts: [...ownNames, ...allowHost], access: { tokens, tls } };
}

async function serve(options: ServeOptions): Promise<void> {
  const { port, brokers, file } = options;
  const metricsPort = options.metricsPort ?? (port === 0 ? 0 : METRICS_PORT);
  const access = accessOf(options);
  const stopAsked = whenAskedToStop();
  // Losing the terminal, or the reader of a pipe, must not end the brokers in the middle of a write.
  process.stderr.on('error', () => {});
  const [{ PORT_STEP, startLocalSet }, files] = await Promise.all([
    import('../../broker/local/local-set.ts'),
    file && import('../../broker/local/topic-files.ts').then(({ openTopicFiles }) => openTopicFiles(file)),
  ]);
  const highest = Math.max(port, metricsPort, options.kafkaPort ?? 0) + PORT_STEP * (brokers - 1);
  if (highest > MAX_PORT) {
    throw usageError(`${brokers} brokers would need port ${highest}. Choose lower ports.`);
  }

  let firstUrl = '';
  const set = await startLocalSet({
    dataDir: options.data,
    brokers,
    port,
    metricsPort,
    kafkaPort: options.kafkaPort,
    topics: files?.topics,
    allowOrigins: options.allowOrigin ?? [],
    ...access,
    log: { defaultLevel: process.stderr.isTTY ? 'warn' : 'info' },
    events: {
      note: say,
      started({ broker, pid, url, metricsUrl, kafkaPort }) {
        if (broker === 0) firstUrl = url;
        say(`broker ${broker} pid ${pid} at ${url}, metrics at ${metricsUrl}`);
        if (kafkaPort !== undefined)
          say(`broker ${broker} takes Kafka clients at ${new URL(url).hostname}:${kafkaPort}`);
      },
    },
  });
  const unwatch = files?.watch(
    (topics) => set.apply(topics).then(() => say(`applied ${file?.join(', ')}`)),
    (error) => say(`the edit is not applied, and the old settings stay. ${messageOf(error)}`),
  );
  try {
    if (await Promise.race([set.ready, stopAsked])) {
      const topics = files ? files.topics.map(({ name }) => name).join(', ') : 'any topic, made on first use';
      if (options.tokens)
        say(`callers need a token: logtopic token create --can produce,consume --data ${options.data}`);
      say(`ready at ${firstUrl} for ${topics}; data in ${options.data}`);
    }
    await stopAsked;
  } finally {
    unwatch?.();
    await set.stop();
  }
  say('stopped');
}

/** A second Ctrl-C does not wait for the clean stop. */
function whenAskedToStop(): Promise<false> {
  let askedAt: number | undefined;
  return new Promise((resolve) => {
    const ask = (): void => {
      askedAt ??= performance.now();
      resolve(false);
    };
    process.on('SIGTERM', ask);
    process.on('SIGINT', () => {
      // npm passes Ctrl-C on to a child that the terminal has already sent it to.
      if (askedAt !== undefined && performance.now() - askedAt > 500) process.exit(130);
      ask();
    });
  });
}
