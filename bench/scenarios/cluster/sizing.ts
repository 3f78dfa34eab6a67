import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { resolveTopic } from '#built/crds/resolve.js';
import { memoryEnv, sizeBrokerSet } from '#built/crds/sizing.js';
import { MiB } from '../../../crds/units.ts';
import { diskMiB } from '../../../test/support/usage.ts';
import { startBroker } from '../../broker.ts';
import type { Broker } from '../../broker.ts';
import { loopbackCertificate } from '../../systems/certificate.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const topic = 'bench';
const PARTITIONS = 3;
const RECORD_BYTES = 1024;
/** With its framing: a declared rate is of bytes as stored. */
const STORED_BYTES = RECORD_BYTES + 11;
const TICK_MS = 5;

/** Writes at a steady rate. */
class Drive {
  written = 0;
  peakDiskMiB = 0;
  readonly values = new Values(RECORD_BYTES);
  readonly #broker: Broker;

  constructor(broker: Broker) {
    this.#broker = broker;
  }

  /** Gives the MiB/s that it reached, and the broker's CPU in millicores. */
  async phase(mibPerSecond: number, seconds: number, batchBytes: number): Promise<Record<'rate' | 'cpu', number>> {
    const { client, server, directory } = this.#broker;
    const producer = client.producer({ topic, batchBytes, lingerMs: TICK_MS });
    const perMs = (mibPerSecond * MiB) / STORED_BYTES / 1000;
    const [first, start, cpuBefore] = [this.written, performance.now(), server.cpuSeconds()];
    const sampler = setInterval(() => {
      this.peakDiskMiB = Math.max(this.peakDiskMiB, diskMiB(join(directory, 'data')));
    }, 100).unref();
    for (let elapsedMs = 0; elapsedMs < 1000 * seconds; elapsedMs = performance.now() - start) {
      await producer.write(this.#upTo(first + elapsedMs * perMs));
      await delay(TICK_MS);
    }
    await producer.close();
    clearInterval(sampler);
    const took = (performance.now() - start) / 1000;
    const rate = ((this.written - first) * STORED_BYTES) / MiB / took;
    return { rate, cpu: (1000 * (server.cpuSeconds() - cpuBefore)) / took };
  }

  *#upTo(end: number): Generator<{ partition: number; value: Uint8Array }> {
    while (this.written < end) yield { partition: this.written % PARTITIONS, value: this.values.at(this.written++) };
  }

  /** Reads and checks what comes from now on, up to what is written when the function that it gives is called. */
  async follow(): Promise<() => Promise<void>> {
    const consumer = this.#broker.client.consume({ topic, from: 'latest' });
    await consumer.ready();
    let read = this.written;
    let end = Infinity;
    const reading = (async () => {
      for await (const { records } of consumer) {
        for (const record of records) this.values.check(record.offset * PARTITIONS + record.partition, record.value);
        if ((read += records.length) === end) return;
      }
    })();
    reading.catch(() => {});
    return async () => {
      // One more record wakes a reader that has caught up already.
      end = this.written + 1;
      await this.#broker.client.producer({ topic }).write(this.#upTo(end));
      await reading;
    };
  }
}

async function idleMillicores(bench: Bench, { server }: Broker): Promise<number> {
  const [seconds, before] = [bench.size({ full: 3, quick: 1, smoke: 0.1 }), server.cpuSeconds()];
  await delay(1000 * seconds);
  return (1000 * (server.cpuSeconds() - before)) / seconds;
}

async function measure(bench: Bench, secure: boolean): Promise<void> {
  const suffix = secure ? ', with TLS' : '';
  const rate = bench.size({ full: 50, quick: 50, smoke: 2 });
  const period = bench.size({ full: 6, quick: 2, smoke: 0.25 });
  const time = `${1000 * period}ms`;
  const traffic = { writeRate: `${rate}Mi`, readers: 1, cacheWindow: time };
  const spec = { partitions: PARTITIONS, replicas: 1, traffic, retention: { time } };
  const plan = sizeBrokerSet(
    resolveTopic(topic, { ...spec, brokers: { count: 1 }, access: { tls: { enabled: secure } } }),
  );
  const env = memoryEnv(plan);
  const tls = secure ? await loopbackCertificate(bench) : undefined;
  const broker = await startBroker(bench, { topics: { [topic]: spec }, env, tls });
  const idleMiB = broker.server.memoryMiB().now;
  const drive = new Drive(broker);

  const warm = await drive.phase(rate, period, 256 * 1024);
  const small = await drive.phase(rate, period, 16 * 1024);
  const large = await drive.phase(rate, period, 256 * 1024);
  // A smoke run's records may expire before a busy machine has read them.
  if (bench.mode === 'smoke') await broker.apply({ [topic]: { ...spec, retention: { time: '1h' } } });
  const finish = await drive.follow();
  const withReader = await drive.phase(rate, period, 256 * 1024);
  await finish();

  const peakMiB = broker.server.memoryMiB().peak;
  const plannedProcessMiB = (plan.memoryBytes - plan.pageCacheBytes) / MiB;
  const slowest = Math.min(...[warm, small, large, withReader].map((phase) => phase.rate));
  const perMiB = (phase: typeof warm): number => phase.cpu / phase.rate;
  const figures = [
    ['Slowest retention period', 'MiB/s', slowest],
    ['Disk, planned', 'MiB', plan.diskBytes / MiB],
    ['Disk, rate × retention', 'MiB', rate * period],
    ['Disk, at its peak', 'MiB', drive.peakDiskMiB],
    ['Process memory, planned', 'MiB', plannedProcessMiB],
    ['Process memory, just started', 'MiB', idleMiB],
    ['Process memory, at its peak', 'MiB', peakMiB],
    ['CPU, planned', 'millicores', plan.cpuMillicores],
    ['CPU, with its reader', 'millicores', withReader.cpu],
    ['CPU, idle afterwards', 'millicores', await idleMillicores(bench, broker)],
    ['CPU to store, batches of 16 KiB', 'millicores per MiB/s', perMiB(small)],
    ['CPU to store, batches of up to 256 KiB', 'millicores per MiB/s', perMiB(large)],
    ['CPU to send to a tailing reader', 'millicores per MiB/s', perMiB(withReader) - perMiB(large)],
  ] as const;
  for (const [label, unit, value] of figures) bench.figure(label + suffix, unit, [value]);
  bench.target(`Rate reached / declared${suffix}`, [slowest], [rate], { atLeast: 0.95 });
  bench.target(`Peak disk / planned${suffix}`, [drive.peakDiskMiB], [plan.diskBytes / MiB], { atMost: 1 });
  bench.target(`Peak process memory / planned${suffix}`, [peakMiB], [plannedProcessMiB], { atMost: 1 });
  bench.target(`CPU / planned${suffix}`, [withReader.cpu], [plan.cpuMillicores], { atMost: 1 });
  bench.note(
    `One broker with fsync takes ${rate} MiB/s of 1 KiB records for four retention periods of ${period} s. The ` +
      'second has small batches, and in the last a reader checks every record. Its heap is capped as in a pod, ' +
      'but no memory limit is enforced. The planned process memory is the request less the page cache.',
  );
}

export const scenario: Scenario = {
  title: 'A broker at its declared rate, beside what is planned for it',
  async run(bench) {
    for (const secure of [false, true]) await bench.scope(() => measure(bench, secure));
  },
};
