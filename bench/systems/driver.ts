import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { kafkaJavaArguments } from '../../test/interop/kafka/jars.ts';
import type { Bench } from '../harness.ts';
import type { Values } from '../records.ts';
import { Server } from '../server.ts';
import type { Work } from './system.ts';

/** As `kafka-server-start.sh` and `kafka-run-class.sh` set them. */
export const JAVA_OPTIONS = [
  '-Xmx1G',
  '-Xms1G',
  '-server',
  '-XX:+UseG1GC',
  '-XX:MaxGCPauseMillis=20',
  '-XX:InitiatingHeapOccupancyPercent=35',
  '-XX:+ExplicitGCInvokesConcurrent',
  '-XX:MaxInlineLevel=15',
  '-Djava.awt.headless=true',
];

/** A new topic's first request may be refused. Waiting 100 ms after that would only hold the benchmark up. */
const QUICK_RETRIES = { 'producer.retry.backoff.ms': 10, 'consumer.retry.backoff.ms': 10 };

/** Where the defaults of Kafka's client hold it back. The buffer is 32 MiB, as ours is. */
const TUNED = {
  'producer.max.request.size': 8 * 2 ** 20,
  'producer.send.buffer.bytes': -1,
  'consumer.receive.buffer.bytes': -1,
  'consumer.max.partition.fetch.bytes': 2 * 2 ** 20,
  'consumer.max.poll.records': 5000,
};

export type Arguments = Record<string, string | number>;

export interface Driver {
  readonly pid: number;
  /** Runs a command of Driver.java, and gives the numbers of its answer. */
  ask(command: string, args: Arguments): Promise<number[]>;
  /** The arguments that stand for this work. */
  argumentsFor(work: Work): Promise<Arguments>;
  fileOf(values: Values): Promise<string>;
}

/** One for the whole run. */
export function javaDriver(bench: Bench): Promise<Driver> {
  return bench.keep('Java driver', async (shared) => {
    const directory = await shared.directory();
    const source = fileURLToPath(new URL('Driver.java', import.meta.url));
    const quiet = '-Dorg.slf4j.simpleLogger.log.org.apache.kafka=error';
    const java = [...JAVA_OPTIONS, quiet, '-Duser.language=en', ...(await kafkaJavaArguments(source))];
    const server = new Server(shared, 'java', java);
    await server.ask('hello');
    const fileOf = (values: Values): Promise<string> => {
      const file = join(directory, `${values.period}-of-${values.size}.jsonl`);
      return shared.keep(file, () => values.save(file).then(() => file));
    };
    return {
      pid: server.pid,
      fileOf,
      async ask(command, args) {
        const words = Object.entries(args).map(([name, value]) => `${name}=${value}`);
        return [JSON.parse(await server.ask([command, ...words].join('\t'))) as number | number[]].flat();
      },
      argumentsFor: async ({ values, seconds, tuning }) => ({
        ...QUICK_RETRIES,
        ...(tuning && { ...TUNED, 'producer.batch.size': tuning.batchBytes, 'producer.linger.ms': tuning.lingerMs }),
        values: await fileOf(values),
        seconds,
      }),
    };
  });
}
