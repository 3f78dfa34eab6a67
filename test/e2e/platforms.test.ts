import { beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { directRoute } from '../../cli/connection/route.ts';
import { Client } from '../../client/client.ts';
import { connect } from '../../client/index.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { acmeAuthority } from '../support/acme.ts';
import { logtopic } from '../support/cli.ts';
import { assignIds } from './support/assigned-ids.ts';
import { eventually, IMAGE, Namespace, operator, OPERATOR_NAMESPACE, run } from './support/cluster.ts';
import { startTraefik } from './support/traefik.ts';
import { clientOf, read, Traffic, write } from './support/traffic.ts';

const { LOGTOPIC_E2E_DIRECT: DIRECT, LOGTOPIC_E2E_PREVIOUS_IMAGE: PREVIOUS } = process.env;

beforeAll(() => operator.install());

test('Traefik in front of the Service serves the library and the HTTP routes, through the loss of a pod', async ({
  skip,
}) => {
  skip(!DIRECT, 'it needs LOGTOPIC_E2E_DIRECT, to reach the Service');
  const namespace = await Namespace.make();
  await namespace.apply('orders', { partitions: 3 });
  await namespace.apply('notes', { hostedBy: 'orders' });
  for (const name of ['orders', 'notes']) await namespace.settled(name);
  const { LOGTOPIC_URL, LOGTOPIC_TOKEN: token } = await namespace.secret('orders-connection');
  const { url, log } = await startTraefik(LOGTOPIC_URL!.replace('ws:', 'http:'));

  const authorization = `Bearer ${(await namespace.secret('notes-connection')).LOGTOPIC_TOKEN}`;
  const posted = await fetch(`${url}/v1/topics/notes/records`, {
    method: 'POST',
    headers: { authorization },
    body: '{"value": "posted"}',
  });
  expect(posted.status).toBe(200);
  expect(await read(await clientOf(namespace, 'notes'), 'notes')).toEqual(['posted']);

  // As from outside the cluster, where no pod can be reached.
  const { environment, options } = directRoute(url.replace('http:', 'ws:'), { token });
  const transport: typeof environment.transport = {
    connect: (address, ...rest) =>
      address.startsWith(options.url)
        ? environment.transport.connect(address, ...rest)
        : Promise.reject(new LogtopicError('CONNECTION_LOST', 'There is no route.')),
  };
  const client = new Client({ ...environment, transport }, options);
  onTestFinished(() => client.close({ signal: AbortSignal.abort() }).catch(() => {}));
  const traffic = new Traffic(client, 'orders', 3, 'billing');
  await traffic.flows();
  await namespace.kubectl('delete', 'pod', 'orders-0');
  await namespace.inSync(3);
  await traffic.finish();
  await client.close({ signal: AbortSignal.abort() }).catch(() => {});
  await eventually(log).toContain('/v1/wire?broker=');
});

test('a certificate as ACME gives it elects leaders, is renewed, and is named when it lapses', async () => {
  const namespace = await Namespace.make();
  const { intermediate, issue } = await acmeAuthority();
  const give = async (more: object, lifetimeMs?: number) => {
    const stringData = { ...(await issue(['orders.example.com'], lifetimeMs, Date.now())), ...more };
    const secret = {
      apiVersion: 'v1',
      kind: 'Secret',
      metadata: { name: 'acme' },
      type: 'kubernetes.io/tls',
      stringData,
    };
    await run('kubectl', ['-n', namespace.name, 'apply', '-f', '-'], JSON.stringify(secret));
  };
  await give({});
  await namespace.apply('orders', { replicas: 2, access: { tls: { enabled: true, secretName: 'acme' } } });
  await namespace.settled('orders');
  expect((await namespace.get('Service', 'orders')).spec?.ports).toMatchObject([{ appProtocol: 'kubernetes.io/wss' }]);
  const produce = (input: string) => logtopic(['produce', 'orders', '-n', namespace.name], { input });
  expect(await produce('one\n')).toMatchObject({ code: 0 });

  // The edit brings the operator's next look forward.
  await give({ 'ca.crt': '' }, 30_000);
  await namespace.edit('orders', { access: { hosts: ['orders.example.com'] } });
  const ready = async () => JSON.stringify(await namespace.condition('orders', 'Ready'));
  await eventually(ready).toContain('Secret acme holds a certificate that expired');
  expect(await ready()).not.toContain('recover');

  await give({ 'ca.crt': intermediate });
  await namespace.kubectl('delete', 'pod', 'orders-1');
  await namespace.settled('orders');
  await namespace.inSync(2);
  expect(await produce('two\n')).toMatchObject({ code: 0 });
  if (!DIRECT) return;
  // As an application does that takes the connection Secret for its environment.
  for (const [name, value] of Object.entries(await namespace.secret('orders-connection'))) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  const client = connect();
  onTestFinished(() => client.close());
  expect(await read(client, 'orders')).toEqual(['one', 'two']);
});

test('a volume stays readable and writable under whichever user id its pod is given', async ({ skip }) => {
  skip(!DIRECT, 'it needs LOGTOPIC_E2E_DIRECT, so that the API server can call the test');
  const namespace = await Namespace.make();
  const written: string[] = [];
  const runsAs = async (id: number) => {
    const user = () => namespace.kubectl('exec', 'orders-0', '--', 'id', '-u').catch(String);
    await eventually(user).toBe(`${id}\n`);
    await namespace.settled('orders');
    const client = await clientOf(namespace, 'orders');
    await write(client, 'orders', [String(id)]);
    written.push(String(id));
    expect(await read(client, 'orders', `group-${id}`)).toEqual(written);
    await client.close();
  };
  await namespace.apply('orders', { replicas: 1, brokers: { image: PREVIOUS ?? IMAGE } });
  await runsAs(1000);

  const securityContext = { runAsUser: 4321, runAsNonRoot: true, seccompProfile: { type: 'RuntimeDefault' } };
  await namespace.apply('orders', {
    replicas: 1,
    brokers: { image: IMAGE, podTemplate: { spec: { securityContext } } },
  });
  await runsAs(4321);

  const assigned = 1_000_680_000;
  const undo = await assignIds(assigned, [namespace.name, OPERATOR_NAMESPACE]);
  onTestFinished(async () => void (await undo(), await operator.install()));
  await operator.install(IMAGE, 'podLabels.ids=assigned');
  expect(await operator.kubectl('exec', 'deploy/logtopic-operator', '--', 'id', '-u')).toBe(`${assigned}\n`);
  await namespace.apply('orders', { replicas: 1 });
  await runsAs(assigned);
  const input = await namespace.kubectl('get', 'logtopic', 'orders', '-o', 'yaml');
  const { stdout } = await logtopic(['plan', '-f', '-', '-n', namespace.name, '--json'], { input });
  expect(JSON.parse(stdout)).toMatchObject({ restarts: [] });
});
