import { describe, expect, test } from 'vitest';
import { topicNameProblem } from '../../crds/names.ts';
import { readTopics } from '../../crds/read.ts';
import { capReplicas, offsetsTopic, resolveTopic } from '../../crds/resolve.ts';
import { sizeBrokerSet } from '../../crds/sizing.ts';
import { DAY, formatDuration, GiB, KiB, MiB, parseDuration, parseSize } from '../../crds/units.ts';

const yaml = (spec: string, name = 'orders') =>
  `apiVersion: logtopic.dev/v1\nkind: LogTopic\nmetadata: {name: ${name}}\nspec:\n${spec}`;
const read = (text: string) => readTopics([{ file: 'topics.yaml', text }]);

describe('units', () => {
  test('sizes are Kubernetes quantities', () => {
    expect(['1Ki', '1.5Gi', '2M', '1e3', 512].map(parseSize)).toEqual([1024, 1.5 * GiB, 2e6, 1000, 512]);
    for (const size of ['500m', '1GB', '-1', '', '9Pi', '1 Gi']) expect(() => parseSize(size)).toThrow('is not a size');
  });

  test('durations add up their parts, and read back from their own text', () => {
    const parsed = ['250ms', '90s', '1h30m', '7d', '1.5h'].map(parseDuration);
    expect(parsed).toEqual([250, 90_000, 5_400_000, 7 * DAY, 5_400_000]);
    expect(parsed.map(formatDuration).map(parseDuration)).toEqual(parsed);
    for (const text of ['7', '1y', '-1s', 'd', '999999999999w'])
      expect(() => parseDuration(text)).toThrow('is not a duration');
  });

  test.each(['', '.', '..', '../up', 'a/b', 'a b', '__consumer_offsets', 'a\n', 'x'.repeat(250)])(
    '%j cannot name a topic',
    (name) => {
      expect(topicNameProblem(name)).toBeDefined();
    },
  );
});

describe('resolving', () => {
  test('an empty spec is a whole topic', () => {
    expect(resolveTopic('orders')).toMatchObject({
      partitions: 1,
      replicas: 3,
      settings: {
        minInSync: 2,
        durability: 'fsync',
        retentionMs: 7 * DAY,
        failoverTimeoutMs: 2000,
        maxBatchBytes: MiB,
        segmentBytes: 256 * MiB,
      },
      assumed: ['traffic.writeRate: 10Ki', 'traffic.readers: 1', 'traffic.cacheWindow: 5m'],
    });
  });

  test('retention.size is split over the partitions, and segments are small beside it', () => {
    const { settings } = resolveTopic('orders', { partitions: 4, retention: { time: 'forever', size: '16Mi' } });
    expect([settings.retentionMs, settings.retentionBytes, settings.segmentBytes]).toEqual([undefined, 4 * MiB, MiB]);
  });

  test('a topic that is only compacted expires nothing, and says that its retention.time is idle', () => {
    const { settings, notes } = resolveTopic('orders', { cleanup: 'compact', retention: { time: '1h', size: '1Gi' } });
    expect([settings.retentionMs, settings.retentionBytes, notes.length]).toEqual([undefined, undefined, 1]);
  });

  test('capping the replicas caps the minimum in sync, and group offsets are as safe as the safest topic', () => {
    expect(capReplicas(resolveTopic('orders', { minInSync: 3 }), 1)).toMatchObject({
      replicas: 1,
      settings: { minInSync: 1 },
    });
    const topics = [resolveTopic('a', { replicas: 1 }), resolveTopic('b', { replicas: 5, durability: 'replicated' })];
    expect(offsetsTopic(topics)).toMatchObject({
      replicas: 5,
      settings: { minInSync: 3, durability: 'fsync', cleanup: 'compact' },
    });
  });
});

describe('sizing', () => {
  const spec = { partitions: 6, traffic: { writeRate: '2Mi' }, retention: { time: '1d' }, segment: { size: '256Mi' } };

  test('follows the busiest broker', () => {
    // 18 copies on 4 brokers: 5 of 6 partitions. (5/6 × 168.75Gi + 5 × 256Mi + 256Mi for offsets) / 0.8 = 177.7Gi.
    expect(sizeBrokerSet(resolveTopic('orders', { ...spec, brokers: { count: 4 } }))).toMatchObject({
      diskBytes: 178 * GiB,
      pageCacheBytes: 500 * MiB,
      memoryBytes: 896 * MiB,
    });
  });

  test('explicit values win, with a warning if they are too small', () => {
    const resources = { requests: { memory: '512Mi', cpu: '1.5' } };
    const sizing = sizeBrokerSet(
      resolveTopic('orders', { ...spec, storage: { size: '10Gi' }, brokers: { resources } }),
    );
    expect(sizing).toMatchObject({
      diskBytes: 10 * GiB,
      memoryBytes: 512 * MiB,
      pageCacheBytes: 128 * MiB,
      cpuMillicores: 1500,
    });
    expect(sizing.warnings).toEqual([expect.stringContaining('need 214Gi'), expect.stringContaining('need 1Gi')]);
  });

  test('heavy traffic raises the broker count, as far as there are copies to spread', () => {
    const brokers = (partitions: number) =>
      sizeBrokerSet(resolveTopic('orders', { partitions, traffic: { writeRate: '200Mi' }, retention: { time: '1h' } }))
        .brokers;
    expect([brokers(1), brokers(48)]).toEqual([3, 10]);
  });

  test("TLS costs CPU, and a guest pays for its host's", () => {
    const busy = { partitions: 48, traffic: { writeRate: '200Mi' }, retention: { time: '1h' } };
    const access = { tls: { enabled: true } };
    // 3 × 200/64 to store, and 3 × 200/250 to send: 11.8 cores, at three quarters for each broker.
    expect(sizeBrokerSet(resolveTopic('orders', { ...busy, access })).brokers).toBe(16);
    expect(sizeBrokerSet(resolveTopic('host', { access }), [resolveTopic('orders', busy)]).brokers).toBe(16);
    const cpu = (more = {}) => sizeBrokerSet(resolveTopic('orders', { traffic: { writeRate: '40Mi' }, ...more }));
    expect([cpu().cpuMillicores, cpu({ access }).cpuMillicores]).toEqual([600, 900]);
  });

  test('a topic that nothing bounds is sized for 10Gi, and says so', () => {
    const sizing = sizeBrokerSet(resolveTopic('orders', { retention: { time: 'forever' } }));
    expect([sizing.diskBytes, sizing.assumed.at(-1)]).toEqual([14 * GiB, 'the topic holds 10Gi']);
  });
});

describe('reading files', () => {
  test('takes several documents with a BOM and CRLF, and skips other kinds', () => {
    const text =
      `\uFEFF${yaml('  maxBatchSize: 2048')}\n---\nkind: ConfigMap\n---\n---\n${yaml('', 'audit')}`.replaceAll(
        '\n',
        '\r\n',
      );
    expect(read(text).map(({ name, settings }) => [name, settings.maxBatchBytes])).toEqual([
      ['orders', 2 * KiB],
      ['audit', MiB],
    ]);
  });

  test.each([
    ['  partitions: 2\n  retension: {}', 'topics.yaml:6: Unknown field spec.retension. Did you mean spec.retention?'],
    ['  writeRate: 1Mi', 'Did you mean spec.traffic.writeRate?'],
    ['  colour: red', 'The fields here are topicName, partitions, replicas'],
    ['  constructor: 1', 'Unknown field spec.constructor'],
    ['  traffic:\n    writeRate: 2MB', 'topics.yaml:6: spec.traffic.writeRate is "2MB": expected a size'],
    ['  retention: {time: 7}', 'expected a duration'],
    ['  partitions: 0', 'topics.yaml:5: spec.partitions is 0'],
    ['  replicas: 2\n  minInSync: 3', 'topics.yaml:6: spec.minInSync: 3 is more than the 2 replicas'],
    ['  compaction: {minLag: 2h, maxLag: 1h}', 'spec.compaction.maxLag: 1h is too small. Give at least 2h.'],
    ['  replicas: 1\n  replicas: 2', 'topics.yaml:6: This is not valid YAML'],
    [`---\n${yaml('')}`, 'topics.yaml:8: The topic orders is given twice'],
  ])('refuses %j', (spec, message) => {
    expect(() => read(yaml(spec))).toThrow(message);
  });

  test('refuses a misspelt kind, and a file with no LogTopic', () => {
    expect(() => read(yaml('').replace('LogTopic', 'LogTopik'))).toThrow('Did you mean LogTopic?');
    expect(() => read('kind: ConfigMap')).toThrow('There is no LogTopic in topics.yaml');
  });
});

test('a compacted topic is sized for its superseded records too, and each partition is told its planned disk', () => {
  const spec = { partitions: 4, retention: { time: 'forever', size: '400Gi' }, segment: { size: '1Gi' } };
  const [kept, compacted] = [resolveTopic('a', spec), resolveTopic('a', { ...spec, cleanup: 'compact' })];
  expect([kept, compacted].map(({ settings }) => settings.plannedBytes! / 2 ** 30)).toEqual([101, 127]);
  expect([kept, compacted].map((topic) => sizeBrokerSet(topic).diskBytes / 2 ** 30)).toEqual([506, 636]);
});
