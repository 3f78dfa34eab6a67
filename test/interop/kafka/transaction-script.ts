/** The part of the script that is about transactions. It has the empty topic `ledger`, of two partitions, to itself. */
import { expect } from 'vitest';
import { apis } from '../../../broker/listeners/kafka/codec/apis.ts';
import type { ApiName } from '../../../broker/listeners/kafka/codec/apis.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { decodeRecords } from '../../../protocol/records/records.ts';
import type { KafkaWire } from '../../support/kafka-wire.ts';

export interface Script {
  readonly port: number;
  readonly wire: KafkaWire;
  readonly note: (step: string, outcome: unknown) => void;
}

export function versions(name: ApiName, from = apis[name].versions[0]) {
  return Array.from({ length: apis[name].versions[1] - from + 1 }, (_, index) => from + index);
}

interface Producer {
  id: string;
  producerId: string;
  epoch: number;
}

const NAME = 'ledger';
/** Kafka says these while it loads, or ends a transaction, where logtopic waits. */
const TRY_AGAIN = /"error":(14|15|16|19|51)\b/;

function callsOf(wire: KafkaWire) {
  const call: typeof wire.call = async (...args) => {
    let answer;
    await expect.poll(async () => JSON.stringify((answer = await wire.call(...args)))).not.toMatch(TRY_AGAIN);
    return answer!;
  };
  const describe = async (id: string) => (await call('describeTransactions', 0, { ids: [id] })).transactions[0]!;
  const settled = (id: string) => expect.poll(async () => (await describe(id)).state).not.toMatch(/^Prepare/);
  const init = (id: string, more = {}, version = 5) =>
    call('initProducerId', version, { transactionalId: id, transactionTimeoutMs: 600_000, ...more });
  return {
    call,
    init,
    async start(id: string, more = {}): Promise<Producer> {
      const { producerId, producerEpoch } = await init(id, more);
      return { id, producerId, epoch: producerEpoch };
    },
    async describe(id: string) {
      const { producerId: _, startedAt, ...rest } = await describe(id);
      return { ...rest, started: startedAt > 0 };
    },
    async add(producer: Producer, partitions = [0], version = 3, name = NAME) {
      const { topics } = await call('addPartitionsToTxn', version, { ...producer, topics: [{ name, partitions }] });
      return topics[0]!.partitions.toSorted((a, b) => a.partition - b.partition).map(({ error }) => error);
    },
    async write(
      { id, producerId, epoch }: Producer,
      sequence: number,
      { version = 12, partition = 0, transactional = true, named = true } = {},
    ) {
      const producer = { ...batch.splitProducerId(producerId), epoch, sequence, transactional };
      const records = buildBatch([{ key: 'k', value: 'v', timestamp: Date.now() }], { producer });
      const request = {
        transactionalId: named ? id : null,
        acks: -1,
        timeoutMs: 60_000,
        topics: [{ name: NAME, partitions: [{ partition, records }] }],
      };
      const { error, baseOffset } = (await call('produce', version, request)).topics[0]!.partitions[0]!;
      return [error, baseOffset];
    },
    async end(producer: Producer, commit: boolean, version = 5) {
      const { error, epoch, producerId } = await call('endTxn', version, { ...producer, commit });
      await settled(producer.id);
      return error === 0 ? [error, epoch, producerId === producer.producerId] : error;
    },
    async offsets(producer: Producer, version: number, more = {}, partition = 0) {
      const topics = [{ name: NAME, partitions: [{ partition, offset: 10 + version, metadata: 'note' }] }];
      return (await call('txnOffsetCommit', version, { ...producer, group: 'tally', topics, ...more })).topics[0]!
        .partitions[0]!.error;
    },
    async committed(requireStable: boolean) {
      return (
        await call('offsetFetch', 7, { group: 'tally', topics: [{ name: NAME, partitions: [0] }], requireStable })
      ).topics;
    },
    async read(isolationLevel: number, offset = 0, partition = 0) {
      const topics = [{ name: NAME, partitions: [{ partition, offset, maxBytes: 1 << 20 }] }];
      const [found] = (await call('fetch', 12, { maxBytes: 1 << 20, isolationLevel, topics })).topics[0]!.partitions;
      const batches = [...batch.batchesIn((found!.records as Uint8Array | null) ?? new Uint8Array())].map((bytes) => [
        batch.baseOffset(bytes),
        bytes.length,
        batch.attributes(bytes),
        batch.producerEpoch(bytes),
        batch.baseSequence(bytes),
        decodeRecords(bytes)[0]!.key,
      ]);
      const aborted = found!.abortedTransactions?.map(({ firstOffset }) => firstOffset) ?? [];
      const [latest] = (
        await call('listOffsets', 7, {
          isolationLevel,
          topics: [{ name: NAME, partitions: [{ partition, timestamp: -1 }] }],
        })
      ).topics[0]!.partitions;
      return [found!.highWatermark, found!.lastStableOffset, latest!.offset, aborted, batches];
    },
  };
}

type Calls = ReturnType<typeof callsOf>;

async function starting({ call, init, describe }: Calls, note: Script['note']) {
  await call('findCoordinator', 3, { key: 'first', keyType: 1 });
  const { features } = await call('apiVersions', 4, { software: 'test', softwareVersion: '1' });
  note(
    'The transaction version',
    features.find(({ name }) => name === 'transaction.version'),
  );
  for (const version of versions('initProducerId')) {
    const { error, producerEpoch } = await init('first', {}, version);
    note(`InitProducerId ${version} with a transactional id`, [error, producerEpoch]);
  }
  note('An id that has had no transaction', await describe('first'));
  note('DescribeTransactions of an unknown id', (await describe('missing')).error);
  note('An empty transactional id', (await init('')).error);
  for (const transactionTimeoutMs of [0, 900_001])
    note(`A timeout of ${transactionTimeoutMs} ms`, (await init('first', { transactionTimeoutMs })).error);
  const { producerId, producerEpoch } = await init('first');
  const again = async (more: object, version = 5) => {
    const answer = await init('first', { producerId, producerEpoch, ...more }, version);
    return [answer.error, answer.producerEpoch];
  };
  note('A producer raises its own epoch', await again({}));
  note('It asks for that again', await again({}));
  for (const version of [3, 4])
    note(`A fenced producer starts again in version ${version}`, await again({ producerEpoch: 1 }, version));
  note('A producer id without an epoch', await again({ producerEpoch: -1 }));
}

async function inVersion1({ start, add, write, end, describe, read, call }: Calls, note: Script['note']) {
  const one = await start('one');
  const version = 11;
  note('A batch for a partition that was not added', await write(one, 0, { version }));
  note('A commit of nothing', await end(one, true, 4));
  note('An abort of nothing', await end(one, false, 4));
  note('Adding an unknown partition beside a known one', await add(one, [0, 7]));
  note('Adding an unknown topic', await add(one, [0], 3, 'missing'));
  note('Adding under another producer id', await add({ ...one, producerId: '0000000000ffffff' }));
  note('Adding under an unknown id', await add({ ...one, id: 'missing' }));
  for (const each of versions('addPartitionsToTxn')) note(`AddPartitionsToTxn ${each}`, await add(one, [0], each));
  note('A first batch', await write(one, 0, { version }));
  note('That batch again', await write(one, 0, { version }));
  note(
    'A plain batch of a producer with an open transaction',
    await write(one, 1, { version, transactional: false, named: false }),
  );
  note('A transactional batch whose request has no id', await write(one, 1, { version, named: false }));
  note('An open transaction', await describe('one'));
  note('Reading committed records before the commit', await read(1));
  note('Reading all records before the commit', await read(0));
  const [{ lastTimestamp, ...active }] = (
    await call('describeProducers', 0, { topics: [{ name: NAME, partitions: [0] }] })
  ).topics[0]!.partitions[0]!.producers;
  note('The producer of an open transaction', {
    ...active,
    producerId: active.producerId === one.producerId,
    recent: Date.now() - lastTimestamp < 600_000,
  });
  for (const each of versions('endTxn').slice(0, -1)) note(`EndTxn ${each}`, await end(one, true, each));
  note('An abort after the commit', await end(one, false, 4));
  note('A committed transaction', await describe('one'));
  note('A late batch of a committed transaction', await write(one, 1, { version }));

  await add(one);
  await write(one, 1, { version });
  await end(one, false, 4);
  note('Reading committed records after an abort', await read(1));
  note('Reading from past the abort', await read(1, 4));

  await add(one);
  await write(one, 2, { version });
  note('A successor takes the id', (await start('one')).epoch);
  for (const each of [1, 2]) {
    note(`A fenced producer adds in version ${each}`, await add(one, [0], each));
    note(
      `A fenced producer adds offsets in version ${each}`,
      (await call('addOffsetsToTxn', each, { ...one, group: 'tally' })).error,
    );
    note(`A fenced producer commits in version ${each}`, await end(one, true, each));
  }
  note('A fenced producer writes', await write(one, 3, { version }));
  note('What fencing leaves', await read(1, 4));
}

async function inVersion2({ start, write, end, describe, read }: Calls, note: Script['note']) {
  const two = await start('two');
  const at = (epoch: number) => ({ ...two, epoch });
  const partition = 1;
  note('A commit of nothing in version 2', await end(two, true));
  note('An abort of nothing in version 2', await end(two, false));
  note('A first batch adds its partition', [await write(at(1), 0, { partition }), await describe('two')]);
  note('A commit raises the epoch', await end(at(1), true));
  note('That commit again', await end(at(1), true));
  note('An abort of what was committed', await end(at(1), false));
  note('A late batch of the last epoch', await write(at(1), 1, { partition }));
  note('A new epoch that does not start at 0', await write(at(2), 1, { partition }));
  await write(at(2), 0, { partition });
  note('An abort raises the epoch', await end(at(2), false));
  note('A commit of what was aborted', await end(at(2), true));
  note('A commit from two epochs ago', await end(at(1), true));
  note('Markers of version 2', await read(1, 0, partition));
  await write(at(3), 0, { partition });
  await start('two');
  note('A fenced producer commits in version 5', await end(at(3), true));
  note('A fenced producer aborts in version 5', await end(at(3), false));

  const slow = await start('slow', { transactionTimeoutMs: 1 });
  await write(slow, 0, { partition });
  await expect.poll(async () => (await describe('slow')).state).toBe('CompleteAbort');
  note('A transaction past its timeout', [await describe('slow'), await write(slow, 1, { partition })]);
  note('Its commit', await end(slow, true));
  note('Its abort', await end(slow, false));
}

async function withOffsets({ start, call, offsets, committed, end }: Calls, note: Script['note']) {
  const producer = await start('offsets');
  note('Offsets for a group that was not added', await offsets(producer, 4));
  for (const version of versions('addOffsetsToTxn'))
    note(`AddOffsetsToTxn ${version}`, (await call('addOffsetsToTxn', version, { ...producer, group: 'tally' })).error);
  for (const version of versions('txnOffsetCommit'))
    note(`TxnOffsetCommit ${version}`, await offsets(producer, version));
  note('Offsets of an unknown partition', await offsets(producer, 4, {}, 7));
  note('Offsets from an unknown member', await offsets(producer, 4, { member: 'nobody', generation: 3 }));
  note('Offsets from another epoch', await offsets({ ...producer, epoch: 9 }, 4));
  note('Stable offsets while they wait', await committed(true));
  note('Any offsets while they wait', await committed(false));
  await end(producer, true);
  note('Offsets after the commit', await committed(true));
  const next = { ...producer, epoch: 1 };
  note(
    'Offsets open a transaction in version 2',
    await offsets(next, 5, { topics: [{ name: NAME, partitions: [{ partition: 0, offset: 99 }] }] }),
  );
  await end(next, false);
  note('Offsets after an abort', await committed(true));
}

async function administering({ start, write, call, read, describe }: Calls, note: Script['note']) {
  const stuck = await start('stuck');
  const [, offset] = await write(stuck, 0);
  const list = async (version: number, filters: object) => {
    const { error, unknownStates, transactions } = await call('listTransactions', version, filters);
    return [error, unknownStates, transactions.map(({ id, state }) => `${id} ${state}`).sort()];
  };
  for (const version of versions('listTransactions')) note(`ListTransactions ${version}`, await list(version, {}));
  note('Transactions by state', await list(0, { states: ['Ongoing', 'Nonsense'] }));
  note('Transactions by producer', await list(0, { producerIds: [stuck.producerId] }));
  note('Transactions by duration', await list(1, { durationMs: 3_600_000, states: ['Ongoing'] }));
  note('Transactions by pattern', await list(2, { pattern: 's.*' }));
  note('Transactions by a bad pattern', await list(2, { pattern: '(' }));
  const mark = async (version: number, commit: boolean) => {
    const markers = [{ ...stuck, commit, coordinatorEpoch: 0, topics: [{ name: NAME, partitions: [0] }] }];
    return (await call('writeTxnMarkers', version, { markers })).markers[0]!.topics;
  };
  note('WriteTxnMarkers 1', await mark(1, false));
  await expect.poll(async () => (await read(1, offset))[1]).toBeGreaterThan(offset!);
  note('WriteTxnMarkers 2', await mark(2, false));
  note('A transaction that a tool has aborted in one partition', (await describe('stuck')).state === 'Ongoing');
  note('A commit marker from a client', await mark(1, true));
}

export async function transacting({ wire, note }: Script) {
  for (const part of [starting, inVersion1, inVersion2, withOffsets, administering]) await part(callsOf(wire), note);
}
