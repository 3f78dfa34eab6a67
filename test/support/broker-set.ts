import { spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { mkdtempSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { TopicSpec } from '../../crds/resolve.ts';
import { CLI } from './cli.ts';

export type Topic = { name: string } & TopicSpec;

export interface BrokerSetOptions {
  brokers?: number;
  /** By default a temporary directory, removed by `stop`. */
  dataDir?: string;
  /** Without this, topics are made on first use. */
  topics?: Topic[];
  /** By default, free ports. */
  port?: number;
  args?: string[];
  env?: Record<string, string>;
  /** The command of another release. */
  cli?: string;
}

export type BrokerSet = Awaited<ReturnType<typeof startBrokerSet>>;

const KEPT_OUTPUT = 1_000_000;

/** Runs the built `logtopic serve` and waits until it is ready. The caller must `stop` it. */
export async function startBrokerSet(options: BrokerSetOptions = {}) {
  const scratch = mkdtempSync(join(tmpdir(), 'logtopic-set-'));
  const dataDir = options.dataDir ?? join(scratch, 'data');
  const topicsFile = join(scratch, 'topics.yaml');
  const writeTopics = (topics: Topic[]) => {
    const documents = topics.map(({ name, ...spec }) =>
      JSON.stringify({ apiVersion: 'logtopic.dev/v1', kind: 'LogTopic', metadata: { name }, spec }),
    );
    writeFileSync(`${topicsFile}.new`, documents.join('\n---\n'));
    renameSync(`${topicsFile}.new`, topicsFile);
  };
  if (options.topics) writeTopics(options.topics);

  const args = ['serve', '--data', dataDir, '--brokers', String(options.brokers ?? 1), '--metrics-port', '0'];
  args.push(
    '--port',
    String(options.port ?? 0),
    ...(options.topics ? ['-f', topicsFile] : []),
    ...(options.args ?? []),
  );
  const child = spawn(process.execPath, [options.cli ?? CLI, ...args], {
    env: { ...process.env, ...options.env },
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  // Brokers share the pipe, so it closes only when all of them have ended.
  const exited = once(child, 'close').then(([code]) => code as number | null);
  const abandon = () => child.kill('SIGKILL');
  process.once('exit', abandon);

  const brokers: { pid: number; url: string; metricsUrl: string }[] = [];
  const lines = new EventEmitter();
  let output = '';
  let unfinished = '';
  child.stderr.setEncoding('utf8').on('data', (chunk: string) => {
    output = (output + chunk).slice(-KEPT_OUTPUT);
    const whole = (unfinished + chunk).split('\n');
    unfinished = whole.pop()!;
    for (const line of whole) {
      const [, broker, pid, url, metricsUrl] = /broker (\d+) pid (\d+) at (\S+), metrics at (\S+)/.exec(line) ?? [];
      if (broker) brokers[Number(broker)] = { pid: Number(pid), url: url!, metricsUrl: metricsUrl! };
      lines.emit('line', line);
    }
  });

  /** The next line that matches, from now on. */
  const nextLine = (pattern: RegExp) =>
    new Promise<string>((resolve, reject) => {
      const check = (line: string) => {
        if (!pattern.test(line)) return;
        lines.off('line', check);
        resolve(line);
      };
      lines.on('line', check);
      void exited.then((code) => reject(new Error(`logtopic serve exited with ${code}:\n${output}`)));
    });

  /** Gives the exit code. With SIGKILL, a `dataDir` that was given is left as a crash leaves it. */
  const stop = async (signal: NodeJS.Signals = 'SIGTERM') => {
    child.kill(signal);
    const code = await exited;
    process.off('exit', abandon);
    rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
    return code;
  };

  await nextLine(/^logtopic: ready at /).catch(async (error: unknown) => {
    await stop();
    throw error;
  });
  return {
    /** Of `serve` itself, which with one broker is that broker. */
    pid: child.pid!,
    url: brokers[0]!.url,
    /** By number. An entry is replaced when its broker is restarted. */
    brokers,
    dataDir,
    topicsFile,
    output: () => output,
    nextLine,
    stop,
    /** Edits the topics' file, and gives what `serve` says about it. */
    setTopics(topics: Topic[]) {
      const verdict = nextLine(/^logtopic: (applied|the edit is not applied)/);
      writeTopics(topics);
      return verdict;
    },
  };
}
