import { expect, test } from 'vitest';
import { logtopic } from '../../support/cli.ts';

const topic = (name: string, spec: string) =>
  `apiVersion: logtopic.dev/v1\nkind: LogTopic\nmetadata: {name: ${name}}\nspec: ${spec}\n---\n`;
const host = topic('orders', '{partitions: 6, traffic: {writeRate: 2Mi}, retention: {time: 72h, size: 500Gi}}');
const guest = topic('audit', '{hostedBy: orders, cleanup: compact}');

test('plan --json gives what each broker gets', async () => {
  const { stdout } = await logtopic(['plan', '-f', '-', '--json'], { input: host });
  expect(JSON.parse(stdout)).toMatchObject({
    brokers: 3,
    diskBytes: 633 * 2 ** 30,
    pageCacheBytes: 600 * 2 ** 20,
    memoryBytes: 2 ** 30,
  });
});

test('plan shows the sums, guests included, and what each topic deletes', async () => {
  const { stdout } = await logtopic(['plan', '-f', '-'], { input: host + guest });
  expect(stdout).toContain('orders: 6 partitions × 3 replicas; deletes records older than 3d');
  expect(stdout).toContain('audit: 1 partition × 3 replicas; deletes all but the latest record of each key');
  expect(stdout).toContain('+ 10Gi for guests');
});

test('plan refuses a guest without its host', async () => {
  const result = await logtopic(['plan', '-f', '-'], { input: guest });
  expect(result).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('is in none of the files') });
});

test('plan refuses a name that only local mode takes', async () => {
  const result = await logtopic(['plan', '-f', '-'], { input: topic('my_topic', '{}') });
  expect(result).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(':3: Kubernetes would refuse metadata.name'),
  });
});
