import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { issueCa, issueCertificate } from '../../access/certificates.ts';
import { connect } from '../../client/index.ts';
import { resolveTopic } from '../../crds/resolve.ts';
import { memoryEnv, sizeBrokerSet } from '../../crds/sizing.ts';
import { tokenFrom } from '../access/support.ts';
import type { Topic } from '../support/broker-set.ts';
import { startKafkaSet } from '../support/kafka-set.ts';
import { scrape } from '../support/routes.ts';
import { tempDir } from '../support/temp.ts';
import { memoryMiB } from '../support/usage.ts';

export const KIB = 1024;
export const MIB = 1024 * KIB;

const SIZING = sizeBrokerSet(resolveTopic('orders', {}));
/** The heap is capped at half of it. */
const ALLOWANCE_MIB = (2 * SIZING.heapBytes) / MIB;
const WITNESS = 'witness';
/** What stays when all have left: the witness's connections, and the JSON routes' idle clients. */
const LEFT_BYTES = 12 * MIB;

interface Options {
  topics: Topic[];
  brokers?: number;
  /** Tokens, and TLS on every listener. */
  tokens?: boolean;
  tls?: boolean;
}

export type Rig = Awaited<ReturnType<typeof startRig>>;

/** Brokers with the heap of `spec: {}`, and a well-behaved client that writes and reads for as long as the test runs. */
export async function startRig({ topics, brokers = 1, tokens = false, tls = false }: Options) {
  const args = tokens ? ['--tokens'] : [];
  let ca: string | undefined;
  if (tls) {
    const [dir, authority] = [tempDir(), await issueCa(Date.now())];
    const pair = await issueCertificate(authority, ['127.0.0.1'], 86_400_000, Date.now());
    for (const [name, text] of Object.entries({ cert: pair.cert, key: pair.key, ca: (ca = authority.cert) })) {
      writeFileSync(join(dir, name), text);
      args.push(`--tls-${name}`, join(dir, name));
    }
  }
  const common = { replicas: brokers, durability: 'replicated', brokers: { failoverTimeout: '1m' } } as const;
  const set = await startKafkaSet({
    brokers,
    topics: [{ name: WITNESS }, ...topics].map((topic) => ({ ...common, ...topic })),
    args,
    env: { ...memoryEnv(SIZING), LOGTOPIC_LOG_LEVEL: 'error' },
  });
  onTestFinished(async () => void (await set.stop('SIGKILL')));
  const pids = set.brokers.map(({ pid }) => pid);
  const tokenOf = async (name: string) => (tokens ? tokenFrom(set.dataDir, { name }) : undefined);
  const token = await tokenOf(WITNESS);
  const clientOf = () => {
    const client = connect({ url: set.url, token, tls: { ca }, connectRetryMs: 30_000 });
    onTestFinished(() => client.close({ signal: AbortSignal.abort() }).catch(() => {}));
    return client;
  };
  const metrics = (broker = 0) => scrape(set.brokers[broker]!.metricsUrl);
  const sum = async (prefix: string, broker = 0) =>
    Object.entries(await metrics(broker)).reduce(
      (total, [name, value]) => total + (name.startsWith(prefix) ? value : 0),
      0,
    );

  const roundTrip = async (client: ReturnType<typeof clientOf>, producer = client.producer({ topic: WITNESS })) => {
    const { offset } = await producer.send('x'.repeat(KIB));
    for await (const { firstOffset } of client.consume({ topic: WITNESS, from: offset }))
      return expect(firstOffset).toBe(offset);
  };
  const client = clientOf();
  const producer = client.producer({ topic: WITNESS });
  await roundTrip(client, producer);
  const witness = { trips: 0, slowestMs: 0, failure: undefined as unknown, running: true };
  onTestFinished(() => void (witness.running = false));
  void (async () => {
    while (witness.running) {
      const startedAt = performance.now();
      await roundTrip(client, producer);
      witness.trips++;
      witness.slowestMs = Math.max(witness.slowestMs, performance.now() - startedAt);
      await new Promise((resolve) => setTimeout(resolve, 200));
    }
  })().catch((error) => (witness.failure = error));

  const alive = () => {
    expect(set.output()).not.toMatch(/out of memory|FATAL|unexpectedly|request failed/);
    expect(set.brokers.map(({ pid }) => pid)).toEqual(pids);
  };
  /** The client that was there before goes on, and one that comes now is served too. */
  const serves = async () => {
    alive();
    const { trips } = witness;
    await expect.poll(() => witness.failure ?? witness.trips > trips + 1).toBe(true);
    const newcomer = clientOf();
    await roundTrip(newcomer);
    await newcomer.close();
  };

  return {
    ...set,
    port: Number(new URL(set.url).port),
    kafkaPort: set.kafkaPorts[0]!,
    ca,
    client,
    tokenOf,
    metrics,
    serves,
    held: (use = '', broker = 0) => sum(`logtopic_memory_held_bytes{use="${use}`, broker),
    /** Requests that were refused, and connections that were ended, for want of memory. */
    refusals: async () =>
      (await sum('logtopic_memory_refusals_total')) +
      (await sum('logtopic_dropped_connections_total{reason="memory"}')),
    /** Once the crowd has left: all is given back, and no broker was ever beyond its allowance. */
    async recovers() {
      alive();
      for (const broker of pids.keys()) {
        const held = async () =>
          (await sum('logtopic_memory_held_bytes', broker)) -
          (await sum('logtopic_memory_held_bytes{use="groups', broker));
        await expect.poll(held, { interval: 200 }).toBeLessThan(LEFT_BYTES);
        const uses = Object.entries(await metrics(broker)).filter(([name]) => name.startsWith('logtopic_memory_held'));
        expect(uses.filter(([, bytes]) => bytes < 0)).toEqual([]);
      }
      await serves();
      const peakMiB = Math.round(Math.max(...pids.map((pid) => memoryMiB(pid).peak)));
      const slowest = `slowest round trip ${Math.round(witness.slowestMs)} ms`;
      console.log(`${expect.getState().currentTestName}: peak ${peakMiB} of ${ALLOWANCE_MIB} MiB, ${slowest}`);
      expect(peakMiB).toBeLessThan(ALLOWANCE_MIB);
    },
  };
}
