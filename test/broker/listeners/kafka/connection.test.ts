import { expect, onTestFinished, test, vi } from 'vitest';
import { createNetContext } from '../../../../broker/net/context.ts';
import { MAX_ITEMS } from '../../../../broker/listeners/kafka/codec/bytes.ts';
import { Code } from '../../../../broker/listeners/kafka/codec/errors.ts';
import { KafkaListener } from '../../../../broker/listeners/kafka/listener.ts';
import type { Limits } from '../../../../broker/net/limits.ts';
import { Polls } from '../../../../broker/partition/waiting.ts';
import { Session } from '../../../../broker/service/session.ts';
import type { Call, Identity } from '../../../../broker/service/session.ts';
import { createLogger } from '../../../../broker/system/node-system.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';
import type { ErrorCode } from '../../../../protocol/errors.ts';
import { systemClock } from '../../../../util/clock.ts';
import { KafkaWire } from '../../../support/kafka-wire.ts';
import { MIB, patternFile } from '../harness.ts';

type Asked = Record<string, number>;
type Steer = (op: string, request: Asked, payload?: Uint8Array) => unknown;

/** The real listener on a real socket, before a session whose handlers and partitions the test steers. */
async function start(steer: Steer, limits: Partial<Limits> = {}, guarded = false) {
  const seen = { sessions: 0, dropped: [] as string[] };
  const ignore = () => {};
  const meter = {
    connected: () => ignore,
    refused: ignore,
    shortOfMemory: ignore,
    sent: ignore,
    dropped: (why: string) => seen.dropped.push(why),
  };
  const net = createNetContext({ limits, meter, sendfile: true, logger: createLogger({ level: 'silent' }) });
  const listener = new KafkaListener(net);
  const port = await listener.listen('127.0.0.1', 0);
  onTestFinished(() => listener.close());
  const polls: Polls[] = [];
  const leader = { knowsEnd: false };
  const leadership = () => ({
    ended: new AbortController().signal,
    startOffset: 0,
    highWatermark: 0,
    readers: polls[polls.push(new Polls()) - 1],
    isPastTheEnd: (offset: number) => leader.knowsEnd && offset > 0,
    fetch: async (options: Asked) => await steer('fetch', options),
  });
  const handle = (request: Asked, { op, payload }: Call) => steer(op, request, payload);
  const handlers = new Proxy({}, { get: () => handle });
  const replicas = { leadership, listed: true };
  const openSession = () => {
    seen.sessions++;
    const shared = { meter, system: { clock: systemClock }, replicas, handlers };
    return new Session(shared as never, undefined, () => seen.sessions--);
  };
  const service = { guarded, authenticate: (name?: string) => Promise.resolve({ name } as Identity), openSession };
  listener.serve({ service, addressOf: () => ({ host: '127.0.0.1', port }) });
  const open = async () => {
    const wire = await KafkaWire.open(port);
    onTestFinished(() => wire.close());
    return wire;
  };
  return { wire: await open(), open, seen, polls, leader, replicas, budget: net.budgets, memory: net.memory };
}

const writeOf = (partition = 0, size = 1, more = {}) => ({
  acks: -1,
  timeoutMs: 600_000,
  topics: [{ name: 't', partitions: [{ partition, records: new Uint8Array(size) }] }],
  ...more,
});
const write = async (wire: KafkaWire, ...args: Parameters<typeof writeOf>) =>
  (await wire.call('produce', 12, writeOf(...args))).topics[0]!.partitions[0]!;
const readOf = (count: number, more = {}) => ({
  minBytes: 1,
  maxBytes: 64 * MIB,
  topics: [
    { name: 't', partitions: Array.from({ length: count }, (_, partition) => ({ partition, maxBytes: 8 * MIB })) },
  ],
  ...more,
});
const refusal = (code: ErrorCode) => Promise.reject(new LogtopicError(code, 'Refused.'));

test('writes reach the log without waiting for each other, and are answered in the order asked', async () => {
  const acks: (() => void)[] = [];
  const { wire } = await start(
    (_, { partition }) => new Promise((ack) => acks.push(() => ack({ reply: { baseOffset: partition } }))),
  );
  const answers = Promise.all([0, 1, 2].map((partition) => write(wire, partition)));
  const versions = wire.call('apiVersions', 3, {});
  await expect.poll(() => acks.length).toBe(3);
  for (const ack of acks.reverse()) ack();
  expect((await answers).map(({ baseOffset }) => baseOffset)).toEqual([0, 1, 2]);
  expect((await versions).error).toBe(0);
});

test('the smallest broker takes a write that has both the most partitions and the most bytes', async () => {
  const { wire } = await start(() => ({ reply: { baseOffset: 0 } }), { memoryBytes: 128 * MIB });
  const partitions = Array(MAX_ITEMS - 1).fill({ partition: 0, records: new Uint8Array(750) });
  expect(await write(wire, 0, 0, { topics: [{ name: 't', partitions }] })).toMatchObject({ error: Code.NONE });
});

test('a producer that outruns the log is not read, and loses nothing', async () => {
  const acks: (() => void)[] = [];
  const steer = () => new Promise((ack) => acks.push(() => ack({ reply: { baseOffset: 0 } })));
  const { wire, budget } = await start(steer, { inboundBytesPerConnection: 2 * MIB });
  let answered = 0;
  for (let count = 0; count < 12; count++) void write(wire, 0, MIB).then(() => answered++);
  await expect
    .poll(() => {
      expect(budget.bytes).toBeLessThan(4 * MIB);
      if (acks.length > 2) throw new Error('Too many were read.');
      acks.shift()?.();
      return answered;
    })
    .toBe(12);
  expect(budget.bytes).toBe(0);
});

test('a write that is not acknowledged in the time that its producer gave is answered as timed out', async () => {
  const { wire } = await start(() => new Promise(() => {}));
  expect((await write(wire, 0, 1, { timeoutMs: 1 })).error).toBe(Code.REQUEST_TIMED_OUT);
});

test('a write that has timed out takes up room until the service lets go of it', async () => {
  const acks: (() => void)[] = [];
  const steer = () => new Promise((ack) => acks.push(() => ack({ reply: { baseOffset: 0 } })));
  const { wire, budget } = await start(steer);
  expect((await write(wire, 0, MIB, { timeoutMs: 1 })).error).toBe(Code.REQUEST_TIMED_OUT);
  expect(budget.bytes).toBeGreaterThan(MIB);
  acks[0]!();
  await expect.poll(() => budget.bytes).toBe(0);
});

test('a large request that is no write takes up room while it waits', async () => {
  const answers: (() => void)[] = [];
  const { wire, budget } = await start(() => new Promise((answer) => answers.push(() => answer(refusal('CLOSED')))));
  const protocols = [{ name: 'range', metadata: new Uint8Array(100_000) }];
  const joined = wire.call('joinGroup', 5, { group: 'g', sessionTimeoutMs: 30_000, protocolType: 'other', protocols });
  await expect.poll(() => answers.length).toBe(1);
  expect(budget.bytes).toBeGreaterThan(100_000);
  answers[0]!();
  await joined;
  expect(budget.bytes).toBe(0);
});

test('a fetch session keeps no name that is too long for a topic', async () => {
  const { wire } = await start(() => refusal('UNKNOWN_TOPIC'));
  const topicsOf = (length: number) => [{ name: 'x'.repeat(length), partitions: [{ partition: 0, maxBytes: 1 }] }];
  const { sessionId, error } = await wire.call('fetch', 12, { sessionEpoch: 0, topics: topicsOf(249) });
  expect(error).toBe(Code.NONE);
  const refusals = [
    await wire.call('fetch', 12, { sessionId, sessionEpoch: 1, topics: topicsOf(250) }),
    await wire.call('fetch', 12, { sessionEpoch: 0, forgotten: [{ name: 'x'.repeat(30_000), partitions: [0] }] }),
  ];
  expect(refusals.map((answer) => answer.error)).toEqual([Code.INVALID_REQUEST, Code.INVALID_REQUEST]);
});

test('a request is not overwritten by later ones while any batch of it may still be written', async () => {
  const kept: Uint8Array[] = [];
  const { wire } = await start((_, { partition }, batch) => {
    if (partition === 0) return { reply: { baseOffset: 0 } };
    kept.push(batch!);
    return refusal('NOT_ENOUGH_REPLICAS');
  });
  for (const fill of [1, 2, 3]) {
    const partitions = [0, 1].map((partition) => ({ partition, records: new Uint8Array(20_000).fill(fill) }));
    await write(wire, 0, 1, { topics: [{ name: 't', partitions }] });
  }
  expect(kept.map((batch) => [...new Set(batch)])).toEqual([[1], [2], [3]]);
});

test("one identity's unanswered writes do not hold up another's", async () => {
  const steer: Steer = (_, { partition }) => (partition === 0 ? new Promise(() => {}) : { reply: { baseOffset: 5 } });
  const { wire, open, budget } = await start(steer, { inboundBytes: 4 * MIB }, true);
  const other = await open();
  await Promise.all([wire.logIn('stuck'), other.logIn('other')]);
  for (let count = 0; count < 8; count++) wire.send('produce', 12, writeOf(0, MIB));
  await expect.poll(() => budget.bytes).toBeGreaterThanOrEqual(4 * MIB);
  expect((await write(other, 1, MIB)).baseOffset).toBe(5);
});

test('callers that show no token make room for those that come after, and have little time', async () => {
  const { wire, open } = await start(() => {}, { unauthenticatedSockets: 2, handshakeMs: 600_000 }, true);
  await wire.logIn('known');
  const [oldest, second] = [await open(), await open(), await open()];
  await oldest.closed;
  for (const kept of [wire, second]) expect((await kept.call('apiVersions', 3, {})).error).toBe(0);

  const hasty = await start(() => {}, { handshakeMs: 50, tickMs: 10 }, true);
  await expect.poll(() => hasty.wire.socket.destroyed).toBe(true);
});

test.each([
  ['NOT_LEADER', Code.NOT_LEADER_OR_FOLLOWER, Code.NOT_LEADER_OR_FOLLOWER],
  ['LEADER_NOT_READY', Code.NOT_LEADER_OR_FOLLOWER, Code.NOT_LEADER_OR_FOLLOWER],
  ['SHUTTING_DOWN', Code.NOT_LEADER_OR_FOLLOWER, Code.NOT_LEADER_OR_FOLLOWER],
  ['STORE_UNAVAILABLE', Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND, Code.NOT_LEADER_OR_FOLLOWER],
  ['STORAGE_FAILED', Code.KAFKA_STORAGE_ERROR, Code.NOT_LEADER_OR_FOLLOWER],
  ['DATA_DAMAGED', Code.UNKNOWN_SERVER_ERROR, Code.CORRUPT_MESSAGE],
] as const)('%s is %i to a producer and %i to a consumer', async (code, toProducer, toConsumer) => {
  const { wire } = await start(() => refusal(code));
  expect((await write(wire)).error).toBe(toProducer);
  expect((await wire.call('fetch', 12, readOf(1))).topics[0]!.partitions[0]!.error).toBe(toConsumer);
});

const numberedWrite = async (wire: KafkaWire, sequence: number) => {
  const records = buildBatch([{ value: 'v' }], { producer: { idHigh: 0, idLow: 1, epoch: 0, sequence } });
  const topics = [{ name: 't', partitions: [{ partition: 0, records }] }];
  return (await wire.call('produce', 12, { acks: -1, timeoutMs: 60_000, topics })).topics[0]!.partitions[0]!;
};

test.each([
  ['LEADER_NOT_READY', { error: Code.OUT_OF_ORDER_SEQUENCE_NUMBER }],
  ['TOO_LARGE', { error: Code.UNKNOWN_PRODUCER_ID, startOffset: 7 }],
] as const)(
  'a batch that overtakes one refused with %s is told whether to repeat or renumber',
  async (code, answer) => {
    const codes: ErrorCode[] = [code, 'UNKNOWN_PRODUCER'];
    const { wire } = await start((op) => (op === 'produce' ? refusal(codes.shift()!) : { reply: { startOffset: 7 } }));
    const [, overtaker] = await Promise.all([numberedWrite(wire, 0), numberedWrite(wire, 1)]);
    expect(overtaker).toMatchObject(answer);
  },
);

test('a leader that is not established gives no offset and no end of an epoch, but errors that are retried', async () => {
  const { wire } = await start(() => refusal('LEADER_NOT_READY'));
  const topics = [{ name: 't', partitions: [{ timestamp: -1, epoch: 1 }] }];
  const answers = [
    await wire.call('listOffsets', 6, { topics }),
    await wire.call('listOffsets', 4, { topics }),
    await wire.call('offsetForLeaderEpoch', 4, { topics }),
  ];
  expect(answers.map((answer) => answer.topics[0]!.partitions[0]!.error)).toEqual([
    Code.OFFSET_NOT_AVAILABLE,
    Code.LEADER_NOT_AVAILABLE,
    Code.NOT_LEADER_OR_FOLLOWER,
  ]);
});

test('quiet partitions cost a fetch no call, and their polls end with the connection', async () => {
  let calls = 0;
  const { wire, seen, polls } = await start(() => void calls++);
  const watched = () => polls.filter(({ size }) => size > 0).length;
  for (let round = 0; round < 5; round++) await wire.call('fetch', 12, readOf(100, { maxWaitMs: 1 }));
  expect([calls, polls.length, watched()]).toEqual([100, 100, 100]);
  await wire.call('fetch', 12, readOf(10));
  expect(watched()).toBe(10);
  wire.send('fetch', 12, readOf(10, { maxWaitMs: 60_000 }));
  wire.socket.end();
  await expect.poll(() => [watched(), seen.sessions]).toEqual([0, 0]);
});

test('a position past the end is judged again at each fetch of a session, though nothing is written', async () => {
  const { wire, leader } = await start(() => (leader.knowsEnd ? refusal('OFFSET_OUT_OF_RANGE') : undefined));
  const topics = [{ name: 't', partitions: [{ offset: 5, maxBytes: MIB }] }];
  const first = await wire.call('fetch', 12, readOf(0, { topics, sessionEpoch: 0, maxWaitMs: 1 }));
  expect(first.topics[0]!.partitions[0]!.error).toBe(Code.NONE);
  leader.knowsEnd = true;
  const next = { topics: [], sessionId: first.sessionId, sessionEpoch: 1, maxWaitMs: 60_000 };
  const second = await wire.call('fetch', 12, readOf(0, next));
  expect(second.topics[0]!.partitions[0]!.error).toBe(Code.OFFSET_OUT_OF_RANGE);
});

test('a consumer that stops reading holds one reply, and is dropped with every file released', async () => {
  const { file } = await patternFile(8 * MIB);
  const slices = { open: 0, made: 0 };
  const steer = () => {
    slices.open++;
    slices.made++;
    return { slice: { file, position: 0, size: 8 * MIB, old: false, release: () => slices.open-- } };
  };
  const { wire, seen } = await start(steer, { tickMs: 10, silenceTicks: 10 });
  wire.socket.pause();
  for (let count = 0; count < 20; count++) wire.send('fetch', 12, readOf(8));
  await expect.poll(() => seen.dropped).toEqual(['stalled']);
  await expect.poll(() => slices).toEqual({ open: 0, made: 8 });
});

test('a client that stops in the middle of a request is dropped', async () => {
  const { wire, seen, budget } = await start(() => {}, { tickMs: 10, silenceTicks: 3 });
  wire.socket.write(Buffer.from('0000100000', 'hex'));
  await wire.closed;
  expect(seen.dropped).toEqual(['silent']);
  await expect.poll(() => budget.bytes).toBe(0);
});

test('with no memory for a session, a fetch is answered without one and watches nothing', async () => {
  const watch = vi.spyOn(Polls.prototype, 'set');
  onTestFinished(() => watch.mockRestore());
  const { wire, memory } = await start(() => {}, { memoryBytes: 4 * MIB });
  const answer = await wire.call('fetch', 12, readOf(1000, { sessionEpoch: 0, maxWaitMs: 60_000 }));
  expect([answer.error, answer.sessionId, answer.topics[0]!.partitions.length]).toEqual([Code.NONE, 0, 1000]);
  expect(watch).not.toHaveBeenCalled();
  wire.close();
  await expect.poll(() => memory.bytes).toBe(0);
});

test('a broker that is still starting holds a request back, and does not refuse it', async () => {
  const { wire, open, replicas } = await start(() => {
    if (!replicas.listed) throw new LogtopicError('STORE_UNAVAILABLE', 'Not yet.');
    return { reply: { coordinator: 2 } };
  });
  replicas.listed = false;
  const found = wire.call('findCoordinator', 3, { key: 'billing' });
  await (await open()).call('apiVersions', 3, {});
  replicas.listed = true;
  expect(await found).toMatchObject({ error: Code.NONE, broker: 2 });
});
