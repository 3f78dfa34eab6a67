import { beforeAll, expect, test } from 'vitest';
import { CONNECT_TOPICS, copyFile } from '../ecosystem/support/connect.ts';
import { securityOf } from '../ecosystem/support/java.ts';
import { countWords, STREAMS_TOPICS } from '../ecosystem/support/streams.ts';
import { Namespace, operator } from './support/cluster.ts';
import { clientOf } from './support/traffic.ts';

beforeAll(() => operator.install());

test("Streams and Connect run with a ServiceAccount's token, and kubectl shows their topics", async ({ skip }) => {
  skip(!process.env.LOGTOPIC_E2E_DIRECT, "it needs LOGTOPIC_E2E_DIRECT, to reach the pods' names");
  const namespace = await Namespace.make();
  await namespace.kubectl('create', 'serviceaccount', 'apps');
  await namespace.apply('shop', {
    brokers: { kafka: true },
    access: { tls: { enabled: true } },
    createdTopics: {
      names: ['wordcount-*', 'connect-*'],
      grants: [{ serviceAccount: 'apps', can: ['produce', 'consume', 'manage'] }],
    },
  });
  await namespace.settled('shop');
  const { kafkaBootstrap, audience } = (await namespace.get('LogTopic', 'shop')).status!;
  const token = await namespace.kubectl('create', 'token', 'apps', `--audience=${audience}`);
  const security = securityOf(token.trim(), (await namespace.secret('shop-connection')).LOGTOPIC_CA);
  const brokers = { bootstrap: kafkaBootstrap!, security, client: await clientOf(namespace, 'shop') };
  await countWords(brokers);
  await copyFile(brokers);
  const listed = (await namespace.kubectl('get', 'logtopics')).split(/\s+/);
  expect(listed).toEqual(expect.arrayContaining([...STREAMS_TOPICS, ...CONNECT_TOPICS]));
});
