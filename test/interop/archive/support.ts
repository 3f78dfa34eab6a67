import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer, request as forward } from 'node:http';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { connect } from '../../../client/index.ts';
import type { Client } from '../../../client/index.ts';
import type { BrokerSetOptions } from '../../support/broker-set.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import { startSeaweed } from '../../support/seaweedfs.ts';
import type { Seaweed, SeaweedOptions } from '../../support/seaweedfs.ts';

/** One server for a file's tests. */
export function withSeaweed(options: () => Promise<SeaweedOptions> | SeaweedOptions = () => ({})) {
  const store = {} as Seaweed;
  beforeAll(async () => void Object.assign(store, await startSeaweed(await options())));
  afterAll(() => store.stop?.());
  return store;
}

export const newPrefix = () => `tests/${randomBytes(4).toString('hex')}`;

/** It passes requests on to the store, but for those that `answer` takes. */
export async function proxyTo({ endpoint }: Seaweed) {
  const proxy = {
    endpoint: '',
    requests: [] as IncomingMessage[],
    answer: undefined as ((request: IncomingMessage, response: ServerResponse) => unknown) | undefined,
  };
  const server = createServer((request, response) => {
    proxy.requests.push(request);
    if (proxy.answer?.(request, response)) return void request.resume();
    const { method, url: path, headers } = request;
    const passed = forward(endpoint, { method, path, headers }, (answer) => {
      answer.pipe(response.writeHead(answer.statusCode!, answer.headers));
    });
    request.pipe(passed.on('error', () => response.destroy()));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  proxy.endpoint = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return proxy;
}

export const hangUp = (_request: IncomingMessage, response: ServerResponse) => response.destroy();

export function s3Failure(response: ServerResponse, status: number, code: string, message = '') {
  const body = `<?xml version="1.0" encoding="UTF-8"?><Error><Code>${code}</Code><Message>${message}</Message></Error>`;
  return response.writeHead(status, { 'content-type': 'application/xml' }).end(body);
}

export async function serve({ env }: Seaweed, options: BrokerSetOptions) {
  const set = await startKafkaSet({ ...options, env: { ...env, ...options.env } });
  const client = connect({ url: set.brokers.map(({ url }) => url) });
  const stop = async () => {
    await client.close({ signal: AbortSignal.abort() }).catch(() => {});
    await set.stop();
  };
  onTestFinished(stop);
  return { ...set, client, stop };
}

export const valueOf = (number: number) => `${number} `.padEnd(1000, '.');

/** Record n has timestamp `TIME + n`, and lies at offset n of partition 0. */
export const TIME = 1_700_000_000_000;

export async function write(client: Client, from: number, to: number, topic = 'orders') {
  const producer = client.producer({ topic, partition: 0, batchBytes: 16_000 });
  await producer.write(
    Array.from({ length: to - from }, (_, n) => ({ value: valueOf(from + n), timestamp: TIME + from + n })),
  );
  await producer.close();
}

/** The offsets of partition 0, having checked that each has its own value. */
export async function offsetsIn(client: Client, options: object = {}) {
  const offsets: number[] = [];
  for await (const { records } of client.consume({ topic: 'orders', partitions: [0], untilEnd: true, ...options })) {
    for (const record of records) {
      if (record.text() !== valueOf(record.offset)) throw new Error(`Offset ${record.offset} holds another value.`);
      offsets.push(record.offset);
    }
  }
  return offsets;
}
