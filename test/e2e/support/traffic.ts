import { spawn } from 'node:child_process';
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import type { AddressInfo } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { parseKeyRing } from '../../../access/keys.ts';
import { createToken } from '../../../access/tokens.ts';
import { connect } from '../../../client/index.ts';
import type { Client } from '../../../client/index.ts';
import { KEYS_ENTRY, keysSecretName, RIGHTS } from '../../../crds/access.ts';
import { eventually } from './cluster.ts';
import type { Namespace } from './cluster.ts';

/** A local address for a pod or a Service. The forward is started again whenever its pod goes. */
export async function forward(namespace: Namespace, target: string) {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  let child: ChildProcess;
  let stopped = false;
  onTestFinished(() => void ((stopped = true), child.kill()));
  await new Promise((resolve) => {
    const start = () => {
      if (stopped) return;
      const args = ['-n', namespace.name, 'port-forward', target, `${port}:9480`];
      child = spawn('kubectl', args, { stdio: ['ignore', 'pipe', 'ignore'] }).on('exit', () => setTimeout(start, 500));
      child.stdout!.on('data', resolve);
    };
    start();
  });
  return `ws://127.0.0.1:${port}`;
}

/** With every right on the broker set. Through the topic's endpoint where the cluster's network is in reach, and otherwise through port-forwards. */
export async function clientOf(namespace: Namespace, topic: string) {
  const { endpoint, brokerSet, brokers = 1 } = (await namespace.get('LogTopic', topic)).status!;
  const pods = [0, 1, 2].slice(0, brokers).map((broker) => `pod/${brokerSet}-${broker}`);
  const url = process.env.LOGTOPIC_E2E_DIRECT
    ? endpoint
    : await Promise.all(
        pods.map((pod) => forward(namespace, pod).then((local) => local.replace('ws:', endpoint!.split('//')[0]!))),
      );
  const ring = parseKeyRing((await namespace.secret(keysSecretName(brokerSet!)))[KEYS_ENTRY]!, 'the Secret');
  const token = await createToken(ring, { name: 'test', can: RIGHTS });
  const client = connect({ url, token, tls: { ca: (await namespace.secret(`${topic}-connection`)).LOGTOPIC_CA } });
  onTestFinished(() => client.close({ signal: AbortSignal.abort() }).catch(() => {}));
  return client;
}

const text = (bytes: Uint8Array | null) => Buffer.from(bytes ?? []).toString();

export async function write(client: Client, topic: string, values: string[]) {
  const producer = client.producer({ topic, partition: 0 });
  await producer.write(values.map((value) => ({ value })));
  await producer.close();
}

/** With a group, from its offsets on, and they are committed. */
export async function read(client: Client, topic: string, group?: string) {
  const values: string[] = [];
  const options = { topic, untilEnd: true };
  for await (const { records } of group ? client.consumeGroup({ ...options, group }) : client.consume(options)) {
    values.push(...records.map(({ value }) => text(value)));
  }
  return values;
}

/** An application that keeps writing numbered records and reading them, with the client's default settings. */
export class Traffic {
  /** How many must flow. The producer writes to as many as it has found. */
  partitions: number;
  readonly #client: Client;
  readonly #topic: string;
  readonly #errors: unknown[] = [];
  /** By partition, each as `OFFSET:NUMBER`, in the order sent. */
  readonly #acknowledged: string[][] = [];
  readonly #read: string[][] = [];
  readonly #writing: Promise<unknown>;
  #running = true;

  constructor(client: Client, topic: string, partitions: number, group?: string) {
    [this.#client, this.#topic, this.partitions] = [client, topic, partitions];
    const failed = (error: unknown) => this.#errors.push(error);
    this.#writing = this.#produce().catch(failed);
    this.#consume(group ? client.consumeGroup({ topic, group }) : client.consume({ topic }), this.#read).catch(failed);
    onTestFinished(() => void (this.#running = false));
  }

  /** Until records that are written from now on have been read from every partition. */
  async flows() {
    const counts = (lists: string[][]) => Array.from({ length: this.partitions }, (_, p) => lists[p]?.length ?? 0);
    const before = counts(this.#acknowledged);
    const advanced = () => counts(this.#read).every((count, p) => count > before[p]! + 20);
    await eventually(() => this.#errors.length > 0 || advanced()).toBe(true);
    expect(this.#errors).toEqual([]);
  }

  /** Checks that exactly what was acknowledged was read, and is stored: once, in order, at the promised offsets. */
  async finish() {
    await this.flows();
    this.#running = false;
    await this.#writing;
    await eventually(
      () => this.#errors.length > 0 || this.#read.flat().length >= this.#acknowledged.flat().length,
    ).toBe(true);
    const stored: string[][] = [];
    await this.#consume(this.#client.consume({ topic: this.#topic, untilEnd: true }), stored);
    expect(this.#errors).toEqual([]);
    expect(stored).toEqual(this.#acknowledged);
    expect(this.#read).toEqual(this.#acknowledged);
  }

  async #produce() {
    const producer = this.#client.producer({ topic: this.#topic });
    const padding = ' '.repeat(200);
    await producer.ready();
    for (let next = 0; this.#running; await delay(50)) {
      const count = producer.partitionCount!;
      const round = Array.from({ length: count * 4 }, (_, i) => ({ partition: i % count, number: next++ }));
      const places = await Promise.all(
        round.map(({ partition, number }) => producer.send({ partition, value: number + padding })),
      );
      round.forEach(({ partition, number }, i) =>
        (this.#acknowledged[partition] ??= []).push(`${places[i]!.offset}:${number}`),
      );
    }
  }

  async #consume(
    batches: AsyncIterable<{ partition: number; records: readonly { offset: number; value: Uint8Array | null }[] }>,
    into: string[][],
  ) {
    for await (const { partition, records } of batches) {
      for (const { offset, value } of records) (into[partition] ??= []).push(`${offset}:${text(value).trim()}`);
    }
  }
}
