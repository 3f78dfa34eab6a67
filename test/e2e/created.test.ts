import { once } from 'node:events';
import { connect as connectTcp } from 'node:net';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { Code } from '../../broker/listeners/kafka/codec/errors.ts';
import { connect } from '../../client/index.ts';
import { logtopic } from '../support/cli.ts';
import { KafkaWire } from '../support/kafka-wire.ts';
import { eventually, Namespace, operator, run } from './support/cluster.ts';
import { clientOf, read, write } from './support/traffic.ts';

beforeAll(() => operator.install());

const scaleOperator = (replicas: number) =>
  operator.kubectl('scale', 'deploy/logtopic-operator', `--replicas=${replicas}`);

test('programs create topics within their grant, also while the operator restarts', async ({ skip }) => {
  skip(!process.env.LOGTOPIC_E2E_DIRECT, "it needs LOGTOPIC_E2E_DIRECT, to reach the pods' names");
  const namespace = await Namespace.make();
  await namespace.kubectl('create', 'serviceaccount', 'ada');
  const grants = [{ serviceAccount: 'ada', can: ['produce', 'consume', 'manage'], topics: ['Ada_*'] }];
  await namespace.apply('shop', { brokers: { kafka: true }, createdTopics: { names: ['Ada_*', 'bob-*'], grants } });
  await namespace.apply('declared', { hostedBy: 'shop', topicName: 'Ada_Declared' });
  for (const name of ['shop', 'declared']) await namespace.settled(name);
  const { endpoint: url, kafkaBootstrap, audience } = (await namespace.get('LogTopic', 'shop')).status!;
  const token = (await namespace.kubectl('create', 'token', 'ada', `--audience=${audience}`)).trim();
  const [ada, owner] = [connect({ url, token }), await clientOf(namespace, 'shop')];
  onTestFinished(() => ada.close({ signal: AbortSignal.abort() }).catch(() => {}));
  const pods = await namespace.uids('Pod');
  const created = async () =>
    (await namespace.list('LogTopic')).filter(({ metadata }) => metadata.labels?.['logtopic.dev/created-by'] === 'api');

  await ada.admin.createTopic('Ada_Orders', { partitions: 2, retention: { time: '1h' } });
  await write(ada, 'Ada_Orders', ['a', 'b']);
  await ada.admin.alterTopic('Ada_Orders', { partitions: 3, retention: { time: '1m' } });
  await ada.admin.trim('Ada_Orders', { partition: 0, to: 1 });
  expect(await read(ada, 'Ada_Orders', 'billing')).toEqual(['b']);
  expect(await namespace.kubectl('get', 'logtopics')).toContain('Ada_Orders');
  const { metadata, spec } = (await created())[0]!;
  expect(spec).toMatchObject({ topicName: 'Ada_Orders', hostedBy: 'shop', partitions: 3, retention: { time: '1m' } });
  await namespace.settled(metadata.name);

  for (const attempt of [
    () => ada.admin.createTopic('bob-1'),
    () => ada.admin.deleteTopic('Ada_Declared'),
    () => ada.send('Ada_Declared', { value: 'x' }),
  ])
    await expect(attempt()).rejects.toMatchObject({ code: 'FORBIDDEN' });
  await expect(owner.admin.deleteTopic('Ada_Declared')).rejects.toThrow('LogTopic "declared"');
  await expect(ada.admin.createTopic('Ada_Pod', { brokers: { image: 'theirs' } } as object)).rejects.toThrow(
    'no setting',
  );

  // What a deleted LogTopic has left is not for a program to take.
  await write(owner, 'Ada_Declared', ['kept']);
  await namespace.kubectl('delete', 'logtopic', 'declared');
  await eventually(() => owner.topics()).not.toContain('Ada_Declared');
  await expect(ada.admin.createTopic('Ada_Declared')).rejects.toMatchObject({ code: 'POLICY_VIOLATION' });

  const cli = (...args: string[]) => logtopic([...args, '-n', namespace.name]);
  expect(await cli('topics', 'create', 'bob-1')).toMatchObject({ code: 0 });
  expect(await cli('describe', 'bob-1')).toMatchObject({ code: 0 });
  expect(await cli('topics', 'delete', 'bob-1')).toMatchObject({ code: 0 });

  const replicas = Number(await operator.kubectl('get', 'deploy/logtopic-operator', '-o', 'jsonpath={.spec.replicas}'));
  onTestFinished(async () => void (await scaleOperator(replicas)));
  await scaleOperator(0);
  await eventually(operator.pods).toEqual([]);
  const [host, port] = kafkaBootstrap!.split(':');
  const wire = new KafkaWire(connectTcp(Number(port), host));
  onTestFinished(() => wire.close());
  await once(wire.socket, 'connect');
  await wire.logIn(token);
  const request = { topics: [{ name: 'Ada_Late', partitions: 1, replicas: 1 }], timeoutMs: 1000 };
  expect((await wire.call('createTopics', 7, request)).topics).toMatchObject([
    { error: Code.REQUEST_TIMED_OUT, message: expect.stringContaining('operator') },
  ]);
  await scaleOperator(replicas);

  // Two callers fight over each name, while the operator is killed under them.
  const names = ['Ada_0', 'Ada_1', 'Ada_2'];
  let [racing, changes] = [true, 0];
  const racers = [...names, ...names].map(async (topic) => {
    for (let creates = true; racing; creates = !creates) {
      await (creates ? ada.admin.createTopic(topic, { partitions: 2 }) : ada.admin.deleteTopic(topic)).then(
        () => changes++,
        (error) => expect(error.code).toMatch(/^(TOPIC_EXISTS|UNKNOWN_TOPIC|TOPIC_REPLACED|TIMEOUT|FORBIDDEN)$/),
      );
    }
  });
  for (const kill of [true, true, false]) {
    const before = changes;
    await eventually(() => changes).toBeGreaterThan(before + 8);
    if (kill) await operator.kubectl('delete', 'pods', '--all', '--grace-period=1');
  }
  racing = false;
  await Promise.all(racers);

  // In the end, the brokers, the objects and the volumes agree on which topics there are.
  const views = async () => {
    const ours = (all: (string | undefined)[]) =>
      [...new Set(all)]
        .filter((name) => names.includes(name!))
        .sort()
        .join();
    const directories = await run('kubectl', ['-n', namespace.name, 'exec', 'shop-1', '--', 'ls', '/data']);
    return new Set([
      ours(await ada.topics()),
      ours((await created()).map((one) => one.spec.topicName)),
      ours((await namespace.list('LogPartition')).map((one) => one.spec.topic)),
      ours(directories.split(/-\d+\n|\n/)),
    ]).size;
  };
  await eventually(views).toBe(1);
  for (const topic of names) {
    if (!(await ada.topics()).includes(topic)) await ada.admin.createTopic(topic);
    expect(await ada.send(topic, { value: 'first' })).toMatchObject({ offset: 0 });
  }

  await namespace.kubectl('label', 'logtopic', metadata.name, 'logtopic.dev/created-by-');
  await eventually(() => ada.topics()).toEqual(names);
  expect(await read(owner, 'Ada_Orders')).toEqual(['b']);
  expect(await namespace.uids('Pod')).toEqual(pods);
});
