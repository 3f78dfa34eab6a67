import { expect } from 'vitest';
import { tempDir } from '../../support/temp.ts';
import { propertiesFile, recordsOf, source, startJava } from './java.ts';
import type { Brokers } from './java.ts';

export const STREAMS_TOPICS = ['wordcount-counts-changelog', 'wordcount-words-repartition'];
const WAIT = { timeout: 240_000, interval: 500 };

/** Two instances count words. Then one stops, and the other goes on from the changelog. */
export async function countWords({ bootstrap, security, client }: Brokers) {
  for (const topic of ['wordcount-lines', 'wordcount-totals']) await client.admin.createTopic(topic, { partitions: 4 });
  const start = () => {
    const given = {
      'application.id': 'wordcount',
      'bootstrap.servers': bootstrap,
      'state.dir': tempDir(),
      ...security,
    };
    return startJava(source('WordCount.java'), [propertiesFile(given)]);
  };
  const [one, other] = [await start(), await start()];
  const tasks = ({ output }: typeof one) => [...output().matchAll(/^(\w+ with \d+) tasks/gm)].at(-1)?.[1];
  await expect.poll(() => [one, other].map(tasks), WAIT).toEqual(['RUNNING with 4', 'RUNNING with 4']);

  const words = Array.from({ length: 20 }, (_, n) => `word${n}`);
  const lines = Array.from({ length: 50 }, (_, n) => ({ key: `${n}`, value: words.join(' ') }));
  const totals = async () =>
    Object.fromEntries((await recordsOf(client, 'wordcount-totals')).map(({ key, value }) => [key, Number(value)]));
  const writeAndCount = async (total: number) => {
    await Promise.all(lines.map((line) => client.send('wordcount-lines', line)));
    await expect.poll(totals, WAIT).toEqual(Object.fromEntries(words.map((word) => [word, total])));
  };
  await writeAndCount(50);
  await one.stop();
  await writeAndCount(100);

  // Streams trims what it has read from the repartition topic.
  await expect.poll(() => recordsOf(client, 'wordcount-words-repartition'), WAIT).toEqual([]);
  expect((await client.admin.listTopics()).filter(({ topic }) => STREAMS_TOPICS.includes(topic))).toMatchObject([
    { partitions: 4, replicas: 3, settings: { cleanup: 'compact' } },
    { partitions: 4, replicas: 3, settings: { cleanup: 'delete', 'retention.time': 'forever' } },
  ]);
  expect(one.output() + other.output()).not.toContain('ERROR');
  await other.stop();
}
