import { startBroker } from '../../broker.ts';
import type { Topics } from '../../broker.ts';
import { workOf } from '../../contest.ts';
import { timed } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { startKafka } from '../../systems/kafka.ts';
import { LogtopicTopic } from '../../systems/logtopic-load.ts';
import { LARGE_SEGMENTS, untilInSync } from '../../systems/logtopic.ts';
import { KEYS, rateOf } from '../../systems/system.ts';
import type { Durability, LogTopic, Work } from '../../systems/system.ts';
import { untilCompiled } from '../../warm-up.ts';

const FEW = 10;
const [unit, goal] = ['records/s', { atLeast: 0.7 }];

interface Side {
  readonly topic: LogtopicTopic;
  readonly idle: number;
  readonly peak: () => number;
  readonly use: (durability: Durability) => Promise<void>;
}

async function prepare(bench: Bench, partitions: number): Promise<Side> {
  const specFor = (durability: Durability): Topics => ({ bench: { partitions, durability, ...LARGE_SEGMENTS } });
  const broker = await startBroker(bench, { topics: specFor('replicated') });
  await untilInSync(broker, 'bench');
  return {
    topic: new LogtopicTopic(broker, 'bench', partitions),
    idle: broker.server.memoryMiB().now,
    peak: () => broker.server.memoryMiB().peak,
    use: (durability: Durability) => broker.apply(specFor(durability)),
  };
}

const writing = (topic: LogTopic, work: Work) => async () => ({ rate: rateOf(await topic.produceKeyed(work)) });
const reading = (topic: LogtopicTopic, work: Work) => async () => ({
  rate: topic.written / (await timed(() => topic.survey(work))),
});

export const scenario: Scenario = {
  title: 'A thousand partitions beside ten',
  async run(bench) {
    const count = bench.size({ full: 1000, quick: 1000, smoke: 30 });
    const work = workOf(bench, 100);
    const [few, many] = [await prepare(bench, FEW), await prepare(bench, count)];
    const hold = (label: string, results: Record<'few' | 'many', { rate: number[] }>): void => {
      bench.figure(`${label}, ${FEW} partitions`, unit, results.few.rate);
      bench.figure(`${label}, ${count} partitions`, unit, results.many.rate);
      bench.target(`${label}, ${count} partitions / ${FEW}`, results.many.rate, results.few.rate, goal);
    };
    const writers = { few: writing(few.topic, work), many: writing(many.topic, work) };
    const readers = { few: reading(few.topic, work), many: reading(many.topic, work) };
    await bench.warmUp(writers);
    await bench.warmUp(readers);
    hold('Consume', await bench.compare(readers));
    hold('Produce, keyed', await bench.compare(writers));

    await Promise.all([few.use('fsync'), many.use('fsync')]);
    await bench.warmUp(writers, 2);
    const label = 'Produce, keyed, with fsync';
    if (bench.settings.systems.includes('Kafka')) {
      const cluster = await startKafka(bench, 1);
      const topic = await cluster.topic('fsync', count);
      await untilCompiled(bench, cluster, writing(topic, work));
      const results = await bench.compare({ ...writers, kafka: writing(topic, work) });
      hold(label, results);
      bench.figure(`${label}, ${count} partitions: Kafka`, unit, results.kafka.rate);
      bench.target(`${label}, ${count} partitions / Kafka`, results.many.rate, results.kafka.rate, { atLeast: 1.5 });
      await topic.survey(work);
    } else hold(label, await bench.compare(writers));
    for (const { topic } of [few, many]) await topic.survey(work);

    const each = (more: number, less: number): number[] => [(1024 * (more - less)) / (count - FEW)];
    bench.figure('Broker memory for each further partition, idle', 'KiB', each(many.idle, few.idle));
    bench.figure('Broker memory for each further partition, at its peak', 'KiB', each(many.peak(), few.peak()));
    bench.note(
      `One broker each. One producer with default options writes 100-byte records with ${KEYS} keys for ` +
        `${work.seconds} s a turn. Kafka's topic has \`flush.messages=1\`. All are read back.`,
    );
  },
};
