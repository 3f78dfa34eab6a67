import { expect, test } from 'vitest';
import { propertiesFile, source, startJava } from './support/java.ts';
import { startBrokers } from './support/local.ts';

test("Spring's NewTopic beans create their topics, and a later version of the program grows and alters them", async () => {
  const { bootstrap, security, client } = await startBrokers();
  const file = propertiesFile({ 'bootstrap.servers': bootstrap, ...security });
  for (const [partitions, hours] of [
    [10, 1],
    [12, 2],
  ] as const) {
    const program = await startJava(source('Spring.java'), [file, `${partitions}`, `${hours * 3_600_000}`]);
    expect([await program.exited, program.output()]).toEqual([0, '']);
    expect(await client.admin.listTopics()).toMatchObject([
      { topic: 'orders', partitions, replicas: 3, settings: { cleanup: 'delete', 'retention.time': `${hours}h` } },
      { topic: 'prices', partitions: 1, settings: { cleanup: 'compact' } },
    ]);
  }
});
