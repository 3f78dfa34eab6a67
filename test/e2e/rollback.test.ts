import { expect, test } from 'vitest';
import { eventually, IMAGE, Namespace, operator, OPERATOR_NAMESPACE, run } from './support/cluster.ts';
import { clientOf, read, write } from './support/traffic.ts';

const { LOGTOPIC_E2E_PREVIOUS_IMAGE: PREVIOUS_IMAGE, LOGTOPIC_E2E_PREVIOUS_CHART: PREVIOUS_CHART } = process.env;

test('helm rollback to a release without topicName deletes no record of a created or a named topic', async ({
  skip,
}) => {
  skip(!PREVIOUS_IMAGE || !PREVIOUS_CHART, 'it needs LOGTOPIC_E2E_PREVIOUS_IMAGE and LOGTOPIC_E2E_PREVIOUS_CHART');
  await operator.installChart(PREVIOUS_CHART!, PREVIOUS_IMAGE!);
  await operator.install();
  const namespace = await Namespace.make();
  const host = { createdTopics: { names: ['Made_*'] } };
  const guest = { hostedBy: 'shop', topicName: 'Named_1', storage: { onDelete: 'delete' } };
  await namespace.apply('shop', host);
  await namespace.apply('named', guest);
  for (const name of ['shop', 'named']) await namespace.settled(name);
  const client = await clientOf(namespace, 'shop');
  await client.admin.createTopic('Made_1');
  const topics = ['shop', 'Named_1', 'Made_1'];
  for (const topic of topics) await write(client, topic, [topic]);
  const runs = async (image: string) => {
    const images = async () => (await namespace.list('Pod')).map(({ spec }) => spec!.containers[0]!.image);
    await eventually(images, 300_000).toEqual([image, image, image]);
    await namespace.settled('shop');
  };

  await run('helm', ['rollback', 'logtopic', '-n', OPERATOR_NAMESPACE, '--wait']);
  await runs(PREVIOUS_IMAGE!);
  expect(await read(client, 'shop')).toEqual(['shop']);

  await operator.install();
  await runs(IMAGE);
  // The older CRD has dropped the fields that it does not know.
  await namespace.apply('shop', host);
  await namespace.kubectl(
    'delete',
    'logtopics',
    ...((await namespace.names('LogTopic')).filter((name) => name !== 'shop') as string[]),
  );
  await namespace.apply('named', guest);
  await namespace.apply('made', { hostedBy: 'shop', topicName: 'Made_1' });
  for (const name of ['named', 'made']) await namespace.settled(name);
  for (const topic of topics) expect(await read(client, topic)).toEqual([topic]);
});
