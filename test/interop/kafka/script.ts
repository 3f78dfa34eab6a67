/**
 * One script of requests, for a single broker with the empty topics `plain` (two partitions), `ledger` and `compact`. It gives
 * what was answered, by the name of each step, without what must differ between two brokers: ids, ports and wording.
 */
import { expect } from 'vitest';
import { encodeAssignment, encodeSubscription } from '../../../broker/listeners/kafka/codec/consumer-protocol.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { baseOffset, batchSize, Field, stampCrc, stampProducer } from '../../../protocol/records/batch.ts';
import { writeInt64 } from '../../../protocol/bytes.ts';
import { KafkaWire } from '../../support/kafka-wire.ts';
import type { Answered } from '../../support/kafka-wire.ts';
import { inTwoGzipMembers, unnumbered } from '../../support/odd-batches.ts';
import { type Script, transacting, versions } from './transaction-script.ts';

const T0 = 1_700_000_000_000;
const NO_SUCH_ID = '11111111-2222-4333-8444-555555555555';

const batch = (timestamp = T0) => buildBatch([{ key: 'k', value: 'v', timestamp }]);

function altered(change: (bytes: Uint8Array) => void, restamp = true) {
  const bytes = batch();
  change(bytes);
  if (restamp) stampCrc(bytes);
  return bytes;
}

/** For a request that may end its connection. */
async function alone<T>(port: number, ask: (wire: KafkaWire) => Promise<T>) {
  const wire = await KafkaWire.open(port);
  return ask(wire)
    .catch((error: Error) => error.message)
    .finally(() => wire.close());
}

async function connecting({ port, wire, note }: Script) {
  for (const version of [...versions('apiVersions'), 99]) {
    const { error } = await wire.call('apiVersions', version, { software: 'test', softwareVersion: '1' });
    note(`ApiVersions ${version}`, error);
  }
  const raw = (hex: string) => alone(port, (other) => other.exchange(Buffer.from(hex, 'hex')));
  note('An API that does not exist', await raw('0000000a7fff000000000001ffff'));
  note('A version that does not exist', await raw('0000000a0003007f00000001ffff'));
  note('A request of 2 GiB', await raw('7fffffff'));
  note('A list longer than its request', await raw('0000000e0003000100000001ffff7fffffff'));
  const handshake = await alone(
    port,
    async (other) => (await other.call('saslHandshake', 1, { mechanism: 'PLAIN' })).error,
  );
  note('SASL where no token is needed', handshake);
}

async function describing({ wire, note }: Script) {
  const shown = ({ topics }: Answered<'metadata'>) =>
    topics.map(({ topicId: _, ...topic }) => ({
      ...topic,
      partitions: topic.partitions.map(({ epoch: _epoch, ...rest }) => rest).sort((a, b) => a.partition - b.partition),
    }));
  const metadata = async (version: number, name: string | null, topicId?: string) =>
    shown(await wire.call('metadata', version, { topics: [{ name, topicId }], create: false }));
  for (const version of versions('metadata')) note(`Metadata ${version}`, await metadata(version, 'plain'));
  note('Metadata of an unknown topic', await metadata(12, 'missing'));
  note('Metadata of an unknown id', await metadata(12, null, NO_SUCH_ID));
  note('Metadata of an illegal name', await metadata(12, 'a b'));
  const { topics } = await wire.call('metadata', 12, { topics: null });
  note('Metadata by id', await metadata(12, null, topics.find(({ name }) => name === 'plain')!.topicId));
  for (const version of versions('describeCluster')) {
    const { error, brokers, controller, clusterId } = await wire.call('describeCluster', version, {});
    note(`DescribeCluster ${version}`, [error, brokers.length, controller, clusterId.length]);
  }
  note('DescribeCluster for controllers', (await wire.call('describeCluster', 1, { endpointType: 2 })).error);
  const configs = async (version: number, name: string) => {
    const resources = [{ type: 2, name, keys: ['cleanup.policy', 'no.such.key'] }];
    return (await wire.call('describeConfigs', version, { resources })).results[0]!;
  };
  for (const version of versions('describeConfigs')) {
    const found = (await configs(version, 'compact')).configs;
    note(
      `DescribeConfigs ${version}`,
      found.map(({ readOnly: _, ...rest }) => rest),
    );
  }
  note('Whether a setting is read-only', (await configs(4, 'compact')).configs[0]!.readOnly);
  note('DescribeConfigs of an unknown topic', (await configs(4, 'missing')).error);
  const create = async (version: number, name: string) =>
    (await wire.call('createTopics', version, { topics: [{ name }], timeoutMs: 60_000 })).topics[0]!.error;
  for (const version of versions('createTopics')) note(`CreateTopics ${version}`, await create(version, 'plain'));
  note('CreateTopics where topics are declared', await create(7, 'new'));
}

async function writing({ port, wire, note }: Script) {
  const request = (records: Uint8Array | null, name = 'plain', partition = 1, acks = -1) => ({
    acks,
    timeoutMs: 60_000,
    topics: [{ name, partitions: [{ partition, records }] }],
  });
  const send = async (version: number, body: Parameters<typeof wire.call<'produce'>>[2], via = wire) =>
    (await via.call('produce', version, body)).topics[0]!.partitions[0]!;
  const write = async (step: string, ...args: Parameters<typeof request>) => {
    const { error, baseOffset, appendTime } = await send(12, request(...args));
    note(step, [error, baseOffset, appendTime]);
  };
  for (const version of versions('produce', 3)) {
    const { error, baseOffset } = await send(version, request(batch(T0 + 1000 * version), 'plain', 0));
    note(`Produce ${version}`, [error, baseOffset]);
  }
  note('The start offset in an answer to Produce', (await send(12, request(batch()))).startOffset);
  note('Produce 0 to 2', await alone(port, async (other) => (await send(2, request(batch()), other)).error));
  await write('acks=1', batch(), 'plain', 1, 1);
  wire.send('produce', 12, request(batch(), 'plain', 1, 0));
  await write('The write after one with acks=0', batch());
  await write('acks=2', batch(), 'plain', 1, 2);
  const refusedQuietly = await alone(port, (other) => other.call('produce', 12, request(batch(), 'missing', 0, 0)));
  note('A refused write with acks=0', refusedQuietly);
  await write('Produce to an unknown topic', batch(), 'missing');
  await write('Produce to an unknown partition', batch(), 'plain', 7);
  await write('Produce to a negative partition', batch(), 'plain', -1);
  await write('Produce to the offsets topic', batch(), '__consumer_offsets', 0);
  await write(
    'A bad CRC',
    altered((bytes) => (bytes[bytes.length - 2]! ^= 1), false),
  );
  await write(
    'A wrong count of records',
    altered((bytes) => (bytes[Field.recordCount + 3] = 2)),
  );
  await write(
    'An old message format',
    altered((bytes) => (bytes[Field.magic] = 1)),
  );
  await write(
    'A control batch',
    altered((bytes) => (bytes[Field.attributes + 1] = 0x20)),
  );
  await write('Two batches for one partition', Buffer.concat([batch(), batch()]));
  await write('No batch', new Uint8Array(0));
  await write('A batch that is too large', buildBatch([{ value: new Uint8Array(2 << 20), timestamp: T0 }]));
  await write('A timestamp far ahead', batch(4_000_000_000_000));
  await write('No key on a compacted topic', buildBatch([{ value: 'v', timestamp: T0 }]), 'compact', 0);

  const from = (idLow: number, epoch: number, sequence: number) =>
    buildBatch([{ value: 'v', timestamp: T0 }], { producer: { idHigh: 0, idLow, epoch, sequence } });
  await write('Sequence 0', from(900, 0, 0));
  await write('Sequence 1', from(900, 0, 1));
  await write('A repeated sequence', from(900, 0, 0));
  await write('A gap in the sequence', from(900, 0, 5));
  await write('A new producer epoch that does not start at 0', from(900, 1, 2));
  await write('A new producer epoch', from(900, 1, 0));
  await write('An old producer epoch', from(900, 0, 2));
  await write('An unknown producer that does not start at 0', from(901, 0, 3));
  for (const [step, fill] of [
    ['no', 0xff],
    ['the wrong', 0],
  ] as const) {
    const bytes = altered((each) => each.fill(fill, Field.maxTimestamp, Field.maxTimestamp + 8));
    note(`A batch whose header has ${step} largest timestamp`, (await send(12, request(bytes))).error);
  }

  const plain = () => buildBatch(['a', 'b'].map((value) => ({ key: 'k', value, timestamp: T0 })));
  const odd = {
    'A batch that claims an append time': altered((bytes) => (bytes[Field.attributes + 1] = 0x08)),
    'A batch that claims a delete horizon': altered((bytes) => (bytes[Field.attributes + 1] = 0x40)),
    'A batch with unknown attributes': altered((bytes) => (bytes[Field.attributes] = 0x01)),
    'A timestamp before 1970': altered((bytes) => writeInt64(bytes, Field.baseTimestamp, -62_135_596_800_000)),
    'A timestamp more than 2^53 ms before 1970': altered((bytes) => writeInt64(bytes, Field.baseTimestamp, -(2 ** 60))),
    'A producer id with no epoch': altered((bytes) =>
      stampProducer(bytes, 0, { idHigh: 0, idLow: 902, epoch: -1, sequence: 0 }),
    ),
    'A producer id with no sequence': altered((bytes) =>
      stampProducer(bytes, 0, { idHigh: 0, idLow: 903, epoch: 0, sequence: -1 }),
    ),
    'Plain records that are not numbered': unnumbered('none', ['a', 'b'], T0),
    'Compressed records that are not numbered': unnumbered('gzip', ['a', 'b'], T0),
    'Records in two gzip members': inTwoGzipMembers(plain()),
    'A header whose name is not UTF-8': (() => {
      const bytes = buildBatch([{ timestamp: T0, headers: [{ key: 'x', value: null }] }]);
      bytes[bytes.length - 2] = 0xff;
      stampCrc(bytes);
      return bytes;
    })(),
  };
  for (const [step, bytes] of Object.entries(odd)) note(step, (await send(12, request(bytes))).error);

  await expect.poll(async () => (await wire.call('initProducerId', 4, {})).error).toBe(0);
  for (const version of versions('initProducerId')) {
    const { error, producerId, producerEpoch } = await wire.call('initProducerId', version, {});
    note(`InitProducerId ${version}`, [error, producerId < '8', producerEpoch]);
  }
}

async function reading({ wire, note }: Script) {
  const [topic] = (await wire.call('metadata', 12, { topics: [{ name: 'plain' }] })).topics;
  const { epoch } = topic!.partitions.find(({ partition }) => partition === 0)!;
  const offsetsIn = (bytes: Uint8Array | null) => {
    const offsets = [];
    for (let at = 0; bytes && at + 12 <= bytes.length && at + batchSize(bytes, at) <= bytes.length;) {
      offsets.push(baseOffset(bytes, at));
      at += batchSize(bytes, at);
    }
    return offsets;
  };
  const shown = ({ error, topics }: Answered<'fetch'>) => [
    error,
    topics.flatMap(({ partitions }) =>
      partitions.map((each) => [
        each.error,
        each.highWatermark,
        each.lastStableOffset,
        each.startOffset,
        offsetsIn(each.records as Uint8Array),
      ]),
    ),
  ];
  const fetch = (version: number, asked: object, more: object = {}, named: object = {}) => {
    const partitions = [{ partition: 0, offset: 0, maxBytes: 1 << 20, ...asked }];
    const topics = [{ name: 'plain', topicId: topic!.topicId, partitions, ...named }];
    return wire.call('fetch', version, { maxBytes: 1 << 20, minBytes: 1, topics, ...more });
  };
  const read = async (step: string, ...args: Parameters<typeof fetch>) => note(step, shown(await fetch(...args)));
  for (const version of versions('fetch')) await read(`Fetch ${version}`, version, { offset: 7, currentEpoch: epoch });
  await read('Fetch at the end', 12, { offset: 10 }, { maxWaitMs: 20 });
  await read('Fetch past the end', 12, { offset: 11 });
  await read('Fetch at a negative offset', 12, { offset: -1 });
  await read('Fetch with a tiny limit for the partition', 12, { maxBytes: 1 });
  await read('Fetch with a tiny limit for the reply', 12, {}, { maxBytes: 1 });
  await read('Fetch with room for two batches', 12, { maxBytes: 2 * batch().length + 10 });
  await read('Fetch with too few bytes', 12, { offset: 9 }, { minBytes: 10_000, maxWaitMs: 20 });
  await read('Fetch of committed records only', 12, { offset: 9 }, { isolationLevel: 1 });
  await read('Fetch from an unknown topic', 12, {}, {}, { name: 'missing' });
  await read('Fetch from an unknown id', 13, {}, {}, { topicId: NO_SUCH_ID });
  await read('Fetch from an unknown partition', 13, { partition: 7 });
  await read('Fetch in a later epoch', 12, { currentEpoch: epoch + 1 });
  await read('Fetch in an unknown session', 12, {}, { sessionId: 12345, sessionEpoch: 1 });
  const { sessionId } = await fetch(12, { offset: 10 }, { sessionEpoch: 0 });
  await read('A session in which nothing has changed', 12, {}, { sessionId, sessionEpoch: 1, topics: [] });
  await read('A session whose position has moved', 12, { offset: 9 }, { sessionId, sessionEpoch: 2 });
  await read('A session at the wrong epoch', 12, {}, { sessionId, sessionEpoch: 2 });
  const forgotten = [{ name: 'plain', partitions: [0] }];
  await read('A session that drops a partition', 12, {}, { sessionId, sessionEpoch: 3, topics: [], forgotten });

  const list = async (step: string, version: number, asked: object, name = 'plain') => {
    const topics = [{ name, partitions: [{ partition: 0, ...asked }] }];
    const found = (await wire.call('listOffsets', version, { topics })).topics[0]!.partitions[0]!;
    note(step, { ...found, epoch: found.epoch < 0 ? 'none' : found.epoch - epoch });
  };
  for (const version of versions('listOffsets')) await list(`ListOffsets ${version}`, version, { timestamp: -1 });
  await list('The earliest offset', 6, { timestamp: -2 });
  await list('The offset at a time', 6, { timestamp: T0 + 4500 });
  await list('The offset at a time to come', 6, { timestamp: T0 + 99_000 });
  await list('The largest timestamp in version 6', 6, { timestamp: -3 });
  await list('The offset of the largest timestamp', 7, { timestamp: -3 });
  await list('ListOffsets of an unknown topic', 6, { timestamp: -1 }, 'missing');
  await list('ListOffsets in a later epoch', 6, { timestamp: -1, currentEpoch: epoch + 1 });

  const end = async (step: string, version: number, asked: object, name = 'plain') => {
    const topics = [{ name, partitions: [{ partition: 0, epoch, ...asked }] }];
    const found = (await wire.call('offsetForLeaderEpoch', version, { topics })).topics[0]!.partitions[0]!;
    note(step, [found.error, found.endOffset, found.epoch === epoch]);
  };
  for (const version of versions('offsetForLeaderEpoch')) await end(`OffsetForLeaderEpoch ${version}`, version, {});
  await end('The end of no epoch', 4, { epoch: -1 });
  await end('The end of an epoch that is still to come', 4, { epoch: epoch + 1 });
  await end('OffsetForLeaderEpoch in a later epoch', 4, { currentEpoch: epoch + 1 });
  await end('OffsetForLeaderEpoch of an unknown topic', 4, {}, 'missing');
}

function groupCalls(wire: KafkaWire, group: string) {
  const protocols = [{ name: 'range', metadata: encodeSubscription(['plain']) }];
  const stated = { group, sessionTimeoutMs: 300_000, rebalanceTimeoutMs: 300_000, protocolType: 'consumer', protocols };
  return {
    join: (version: number, more: object = {}, via = wire) => via.call('joinGroup', version, { ...stated, ...more }),
    async commit(version: number, who: object, asked: object = {}, name = 'plain') {
      const topics = [{ name, partitions: [{ partition: 0, offset: 5, metadata: 'note', ...asked }] }];
      return (await wire.call('offsetCommit', version, { group, ...who, topics })).topics[0]!.partitions[0]!.error;
    },
    beat: async (version: number, who: object) => (await wire.call('heartbeat', version, { group, ...who })).error,
    async describe(version: number) {
      const {
        members,
        message: _,
        ...rest
      } = (await wire.call('describeGroups', version, { groups: [group] })).groups[0]!;
      return { ...rest, members: members.map(({ member: _id, ...member }) => member) };
    },
  };
}

async function committing({ wire, note }: Script) {
  for (const version of versions('findCoordinator')) {
    const found = await wire.call('findCoordinator', version, { key: 'g', keys: ['g'] });
    const { error, broker, host } = found.coordinators[0] ?? found;
    note(`FindCoordinator ${version}`, [error, broker, host]);
  }
  const { commit, describe } = groupCalls(wire, 'loose');
  const offsets = async (version: number, topics: { name: string; partitions: number[] }[] | null, group = 'loose') =>
    wire.call('offsetFetch', version, { group, topics, groups: [{ group, topics }] });
  const both = [{ name: 'plain', partitions: [0, 1] }];
  note('OffsetFetch of an unknown group', await offsets(8, both));
  note('DescribeGroups 5 of an unknown group', await describe(5));
  note('DescribeGroups 6 of an unknown group', await describe(6));
  note('A member commits to an unknown group', await commit(8, { generation: 3, member: 'm' }));
  note('A member commits to an unknown group in version 9', await commit(9, { generation: 3, member: 'm' }));
  for (const version of versions('offsetCommit'))
    note(`OffsetCommit ${version}`, await commit(version, {}, { epoch: 0 }));
  for (const version of versions('offsetFetch')) note(`OffsetFetch ${version}`, await offsets(version, both));
  note('OffsetFetch of everything', await offsets(8, null));
  note('OffsetFetch of an unknown topic', await offsets(7, [{ name: 'missing', partitions: [0] }]));
  note('A commit for an unknown topic', await commit(8, {}, {}, 'missing'));
  note('A commit for an unknown partition', await commit(8, {}, { partition: 7 }));
  note('A commit with too much metadata', await commit(8, {}, { metadata: 'x'.repeat(5000) }));
  const forget = async (group: string, name: string, partitions: number[]) =>
    wire.call('offsetDelete', 0, { group, topics: [{ name, partitions }] });
  note('OffsetDelete', await forget('loose', 'plain', [0, 1]));
  note('OffsetFetch after OffsetDelete', await offsets(8, both));
  note('OffsetDelete of an unknown partition', await forget('loose', 'plain', [7]));
  note('OffsetDelete of an unknown topic', await forget('loose', 'missing', [0]));
  note('OffsetDelete in an unknown group', await forget('missing', 'plain', [0]));
  note('OffsetDelete in a group with an empty name', await forget('', 'plain', [0]));
  note('A commit of a negative offset', await commit(8, {}, { offset: -2 }));
  note('OffsetFetch after a commit of -2', await offsets(8, both));
  note('A commit for a group with an empty name', await groupCalls(wire, '').commit(8, {}));
  note('A group that only has offsets', await describe(5));
  for (const version of versions('deleteGroups')) {
    note(`DeleteGroups ${version}`, await wire.call('deleteGroups', version, { groups: ['loose'] }));
  }
}

async function joining({ wire, note }: Script) {
  const assignment = encodeAssignment([{ topic: 'plain', partitions: [0, 1] }]);
  for (const version of versions('joinGroup')) {
    const group = `v${version}`;
    const { join, beat, describe } = groupCalls(wire, group);
    const first = await join(version);
    const { member, leader, members, ...joined } =
      first.error === 0 ? first : await join(version, { member: first.member });
    const who = { member, generation: joined.generation };
    const assignments = [{ member, assignment }];
    const sync = { group, ...who, protocolType: 'consumer', protocol: 'range', assignments };
    note(`JoinGroup ${version}, and what follows`, [
      [first.error, joined, leader === member, members.map(({ metadata }) => metadata)],
      await wire.call('syncGroup', Math.min(version, 5), sync),
      await beat(Math.min(version, 4), who),
      await describe(Math.min(version, 6)),
      (await wire.call('listGroups', Math.min(version, 5), {})).groups.find((each) => each.group === group),
      (await wire.call('leaveGroup', Math.min(version, 5), { group, member, members: [{ member }] })).error,
      await describe(5),
    ]);
  }
}

async function rebalancing({ port, wire, note }: Script) {
  const group = 'pair';
  const { join, beat, commit, describe } = groupCalls(wire, group);
  const sync = async (who: object) => (await wire.call('syncGroup', 3, { group, ...who })).error;
  const refusal = async (step: string, more: object) => note(step, (await join(3, more)).error);
  await refusal('Joining with no name for the group', { group: '' });
  await refusal('Joining with a session of 1 ms', { sessionTimeoutMs: 1 });
  await refusal('Joining with a session of 1 s', { sessionTimeoutMs: 1000, group: 'brief' });
  await refusal('Joining with no protocol', { protocols: [] });
  await refusal('Joining an unknown group as a member', { member: 'nobody', group: 'missing' });
  note('A heartbeat to an unknown group', await beat(4, { member: 'nobody', group: 'missing' }));
  const { member, generation } = await join(3);
  const who = { member, generation };
  note('A commit before the assignments', await commit(8, who));
  note('A heartbeat before the assignments', await beat(4, who));
  note('SyncGroup in another generation', await sync({ member, generation: 9 }));
  note('SyncGroup with no assignments', await sync(who));
  await refusal('Joining as an unknown member', { member: 'nobody' });
  await refusal('Joining with another type of protocol', { protocolType: 'connect' });
  await refusal('Joining with no protocol in common', { protocols: [{ name: 'other' }] });
  note('A heartbeat in another generation', await beat(4, { member, generation: 9 }));
  note('A heartbeat from a stranger', await beat(4, { member: 'nobody', generation }));
  note("A member's commit", await commit(8, who));
  note('A commit in another generation', await commit(8, { member, generation: 9 }));
  note('A commit from outside a group that has members', await commit(8, {}));
  note('Deleting a group that has members', await wire.call('deleteGroups', 2, { groups: [group] }));
  const topics = ['compact', 'plain'].map((name) => ({ name, partitions: [0] }));
  note('OffsetDelete in a group that has members', await wire.call('offsetDelete', 0, { group, topics }));
  note('A stranger leaves', await wire.call('leaveGroup', 4, { group, members: [{ member: 'nobody' }] }));

  const other = await KafkaWire.open(port);
  const second = join(5, { instance: 'fixed' }, other);
  await expect.poll(() => beat(4, who)).toBe(27);
  note('A group that gathers its members', (await describe(5)).state);
  note('A commit while the members gather', await commit(8, who));
  note('SyncGroup while the members gather', await sync(who));
  const shown = (joined: Answered<'joinGroup'>) => [
    joined.error,
    joined.generation,
    joined.leader === member,
    joined.members.length,
  ];
  note('The second generation', [shown(await join(3, { member })), shown(await second)]);
  await sync({ member, generation: generation + 1 });
  note('A static member restarts', shown(await join(5, { instance: 'fixed' }, other)));
  note('The others notice no restart', await beat(4, { member, generation: generation + 1 }));
  note(
    'Its predecessor',
    await beat(4, { member: (await second).member, generation: generation + 1, instance: 'fixed' }),
  );
  note('A static member is removed', await wire.call('leaveGroup', 4, { group, members: [{ instance: 'fixed' }] }));
  note('The others notice a removal', await beat(4, { member, generation: generation + 1 }));
  const listed = await wire.call('listGroups', 5, { states: ['preparingrebalance'], types: ['Classic'] });
  note('ListGroups by state', listed);
  other.close();
}

async function administering({ wire, note }: Script) {
  const one = (name = 'plain', partition = 0) => ({ topics: [{ name, partitions: [partition] }] });
  const firstError = (answer: object) => /"error":(-?[1-9]\d*)/.exec(JSON.stringify(answer))?.[1] ?? 'none';
  for (const version of versions('describeLogDirs')) {
    const { error, directories } = await wire.call('describeLogDirs', version, one());
    const shown = directories.map(({ topics, totalBytes, freeBytes }) => [topics, totalBytes > 0, freeBytes > 0]);
    note(`DescribeLogDirs ${version}`, [error, shown]);
  }
  const { producers } = (await wire.call('describeProducers', 0, one('plain', 1))).topics[0]!.partitions[0]!;
  const { lastTimestamp, ...producer } = producers.find(({ producerId }) => parseInt(producerId, 16) === 900)!;
  note('DescribeProducers', producer);
  note("A producer's last timestamp", lastTimestamp);
  for (const version of versions('electLeaders')) {
    note(
      `ElectLeaders ${version}`,
      firstError(await wire.call('electLeaders', version, { ...one(), timeoutMs: 60_000 })),
    );
  }
  const elect = async (asked: object) =>
    firstError(await wire.call('electLeaders', 2, { timeoutMs: 60_000, ...asked }));
  note('An unclean election where there is a leader', await elect({ type: 1, ...one() }));
  note('Elections everywhere', await elect({ topics: null }));
  note('An election in an unknown partition', await elect(one('plain', 7)));
  note('ListPartitionReassignments', (await wire.call('listPartitionReassignments', 0, { timeoutMs: 60_000 })).topics);
  const anyAcl = { resourceType: 1, patternType: 1, operation: 1, permission: 1 };
  note('DescribeAcls where no token is needed', firstError(await wire.call('describeAcls', 3, anyAcl)));
  note('DescribeClientQuotas', (await wire.call('describeClientQuotas', 1, {})).entries);

  const changes = async (name: string) => {
    const [timeoutMs, places] = [60_000, [{ name, partitions: [{ partition: 0 }] }]];
    return [
      await wire.call('createPartitions', 3, { topics: [{ name, count: 3 }], timeoutMs }),
      await wire.call('alterConfigs', 2, { resources: [{ type: 2, name }] }),
      await wire.call('incrementalAlterConfigs', 1, { resources: [{ type: 2, name }] }),
      await wire.call('deleteRecords', 2, { topics: places, timeoutMs }),
      await wire.call('alterPartitionReassignments', 0, { topics: places, timeoutMs }),
      await wire.call('deleteTopics', 5, { names: [name], timeoutMs }),
    ].map(firstError);
  };
  note('Changing an unknown topic', await changes('missing'));
  const byId = { topics: [{ name: null, topicId: NO_SUCH_ID }], timeoutMs: 60_000 };
  note('Deleting an unknown id', firstError(await wire.call('deleteTopics', 6, byId)));
  note('Changing, trimming or deleting a topic', await changes('plain'));
}

export async function runScript(port: number) {
  const wire = await KafkaWire.open(port);
  const outcomes: Record<string, string> = {};
  const note = (step: string, outcome: unknown) => {
    const bytesAsHex = function (this: Record<string, unknown>, key: string, value: unknown) {
      return this[key] instanceof Uint8Array ? Buffer.from(this[key]).toString('hex') : value;
    };
    outcomes[step] = JSON.stringify(outcome, bytesAsHex);
  };
  try {
    // Kafka makes its offsets topic on first use.
    await expect.poll(async () => (await wire.call('findCoordinator', 3, { key: 'g' })).error).toBe(0);
    await expect.poll(async () => (await wire.call('offsetFetch', 7, { group: 'g', topics: null })).error).toBe(0);
    for (const part of [
      connecting,
      describing,
      writing,
      reading,
      committing,
      joining,
      rebalancing,
      transacting,
      administering,
    ]) {
      await part({ port, wire, note });
    }
    return outcomes;
  } finally {
    wire.close();
  }
}
