import { once } from 'node:events';
import { connect as connectTls } from 'node:tls';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../client/index.ts';
import { logtopic } from '../support/cli.ts';
import { api, eventually, IMAGE, Namespace, operator, OPERATOR_NAMESPACE } from './support/cluster.ts';
import { clientOf, forward, Traffic, write } from './support/traffic.ts';

beforeAll(() => operator.install());

/** Runs `logtopic` in a pod, and gives how it ended and what it printed. */
async function inPod(namespace: Namespace, name: string, args: string[], container: object, pod: object = {}) {
  const securityContext = {
    ...{ runAsNonRoot: true, allowPrivilegeEscalation: false },
    ...{ capabilities: { drop: ['ALL'] }, seccompProfile: { type: 'RuntimeDefault' } },
  };
  const containers = [
    { name: 'main', image: IMAGE, imagePullPolicy: 'IfNotPresent', args, securityContext, ...container },
  ];
  const body = { metadata: { name }, spec: { restartPolicy: 'Never', containers, ...pod } };
  const phase = async () => (await namespace.get('Pod', name)).status?.phase;
  await api.call('POST', `/api/v1/namespaces/${namespace.name}/pods`, { body });
  await eventually(phase).toMatch(/Succeeded|Failed/);
  return `${await phase()}: ${await namespace.kubectl('logs', name)}`;
}

test('a pod gets in by its connection Secret or a granted ServiceAccount, and by nothing else', async () => {
  const namespace = await Namespace.make();
  await namespace.apply('orders', {
    replicas: 1,
    access: { grants: [{ serviceAccount: 'billing', can: ['consume'] }] },
  });
  await namespace.apply('guest', { replicas: 1, hostedBy: 'orders' });
  await namespace.kubectl('create', 'serviceaccount', 'billing');
  await namespace.settled('orders');
  await write(await clientOf(namespace, 'orders'), 'orders', ['hello']);
  const { endpoint, audience } = (await namespace.get('LogTopic', 'orders')).status!;

  const consume = ['consume', 'orders', '--until-end'];
  const withSecret = (topic: string) =>
    inPod(namespace, `app-of-${topic}`, consume, { envFrom: [{ secretRef: { name: `${topic}-connection` } }] });
  const url = { name: 'LOGTOPIC_URL', value: endpoint };
  const withAccount = (serviceAccountName: string) =>
    inPod(
      namespace,
      `as-${serviceAccountName}`,
      consume,
      {
        env: [url, { name: 'LOGTOPIC_TOKEN_FILE', value: '/logtopic/token' }],
        volumeMounts: [{ name: 'token', mountPath: '/logtopic' }],
      },
      {
        serviceAccountName,
        volumes: [{ name: 'token', projected: { sources: [{ serviceAccountToken: { path: 'token', audience } }] } }],
      },
    );
  const pods = [withSecret('orders'), withSecret('guest'), withAccount('billing'), withAccount('default')];
  expect(await Promise.all([...pods, inPod(namespace, 'nobody', consume, { env: [url] })])).toEqual([
    expect.stringMatching(/^Succeeded: hello$/m),
    expect.stringMatching(/^Failed: .*"token:guest" may not use topic "orders"/),
    expect.stringMatching(/^Succeeded: hello$/m),
    expect.stringMatching(/^Failed: .*\/default" has no right on any topic/),
    expect.stringMatching(/^Failed: .*needs a token/),
  ]);

  const local = await forward(namespace, 'service/orders');
  const open = async (token: string) => {
    const client = connect({ url: local, token });
    onTestFinished(() => client.close());
    const reader = client.consume({ topic: 'orders' })[Symbol.asyncIterator]();
    await reader.next();
    return { ending: reader.next().catch(String) };
  };
  await expect(open(await namespace.kubectl('create', 'token', 'billing'))).rejects.toThrow(`must be "${audience}"`);
  const account = await open(await namespace.kubectl('create', 'token', 'billing', `--audience=${audience}`));
  const made = await open(
    (await logtopic(['token', 'create', '--can', 'consume', '--topic', 'orders', '-n', namespace.name])).stdout,
  );
  const brokers = await namespace.get('Pod', 'orders-0');
  await namespace.edit('orders', { access: { grants: [], keys: ['second'], networkPolicy: { enabled: true } } });
  expect(await account.ending).toContain('has no right on any topic');
  expect(await made.ending).toContain('was retired');
  await namespace.settled('orders');
  await open((await namespace.secret('orders-connection')).LOGTOPIC_TOKEN!);
  expect(await namespace.names('NetworkPolicy')).toEqual(['orders-brokers']);
  expect((await namespace.get('Pod', 'orders-0')).status?.containerStatuses).toEqual(brokers.status?.containerStatuses);

  const asOperator = `--as=system:serviceaccount:${OPERATOR_NAMESPACE}:logtopic-operator`;
  await expect(namespace.kubectl('get', 'secrets', asOperator)).rejects.toThrow('cannot list');
  await expect(
    namespace.apply('both', { access: { grants: [{ user: 'a', userGroup: 'b', can: ['admin'] }] } }),
  ).rejects.toThrow('exactly one');
});

test('a certificate is renewed under load, with no error and no restart', async () => {
  const namespace = await Namespace.make();
  await namespace.apply('orders', { partitions: 3, access: { tls: { enabled: true, lifetime: '1m' } } });
  await namespace.settled('orders');
  const { LOGTOPIC_URL, LOGTOPIC_CA: ca } = await namespace.secret('orders-connection');
  expect(LOGTOPIC_URL).toMatch(/^wss:/);
  const forwards = await Promise.all([0, 1, 2].map((broker) => forward(namespace, `pod/orders-${broker}`)));
  const serials = () =>
    Promise.all(
      forwards.map(async (url) => {
        const socket = connectTls({ host: '127.0.0.1', port: Number(new URL(url).port), ca });
        await once(socket, 'secureConnect');
        const { serialNumber } = socket.getPeerCertificate();
        await once(socket.resume().end(), 'close');
        return serialNumber;
      }),
    );
  const containers = async () =>
    (await namespace.list('Pod')).map(({ status }) => status?.containerStatuses?.[0]?.containerID);
  const traffic = new Traffic(await clientOf(namespace, 'orders'), 'orders', 3, 'billing');
  await traffic.flows();
  const first = await serials();
  const before = await containers();
  await eventually(async () => (await serials()).filter((serial) => first.includes(serial))).toEqual([]);
  await traffic.finish();
  await write(await clientOf(namespace, 'orders'), 'orders', ['on a new connection']);
  expect(await containers()).toEqual(before);
  expect(await namespace.kubectl('get', 'events', '--field-selector=reason=CertificateRenewed')).toContain(
    'near its end',
  );
});
