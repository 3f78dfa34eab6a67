import { afterAll, beforeAll, expect, test } from 'vitest';
import { startApiServer } from './server.ts';
import type { ApiServer } from './server.ts';
import { toYaml } from './topics.ts';

let server: ApiServer;
beforeAll(async () => void (server = await startApiServer()));
afterAll(() => server.stop());

const fine = { ok: true, stderr: '' };
const refused = (text: string) => ({ ok: false, stderr: expect.stringContaining(text) });
const install = (release: string, ...values: string[]) =>
  server.helm([
    'upgrade',
    '--install',
    release,
    'charts/logtopic',
    '-n',
    'default',
    ...values.flatMap((one) => ['--set', one]),
  ]);

/** Runs the commands of a refusal as they are written. */
async function follow({ stderr }: { stderr: string }) {
  const commands = [...stderr.matchAll(/^ +kubectl (.*)$/gm)].map(([, line]) => line!.split(' '));
  expect(commands).toHaveLength(2);
  for (const args of commands) expect(await server.kubectl(args)).toMatchObject(fine);
}

test('a release that would collide with another is refused with a remedy that works', async () => {
  await server.kubectl(['apply', '-f', 'crds/logtopics.yaml', '-f', 'crds/logpartitions.yaml']);
  await server.kubectl(['wait', '--for=condition=Established', 'crd', '--all']);
  expect(await server.kubectl(['apply', '-f', '-'], toYaml({}, 'orders'))).toMatchObject(fine);
  const unowned = await install('first');
  expect(unowned).toMatchObject(refused('was not installed by Helm'));
  await follow(unowned);
  expect(await install('first')).toMatchObject(fine);

  const apart = 'watchNamespaces={kube-public}';
  expect(await install('second', apart)).toMatchObject(
    refused('first-operator in namespace default already manages every'),
  );
  expect(await install('first', 'watchNamespaces={default}')).toMatchObject(fine);
  expect(await install('second')).toMatchObject(refused('already manages default'));
  expect(await install('second', 'watchNamespaces={kube-public,default}')).toMatchObject(
    refused('already manages default'),
  );
  expect(await install('second', apart)).toMatchObject(refused('--set crds.install=false'));
  expect(await install('second', apart, 'crds.install=false')).toMatchObject(fine);

  expect(await server.helm(['uninstall', 'first', '-n', 'default'])).toMatchObject(fine);
  const orphaned = await install('second', 'crds.install=true');
  expect(orphaned).toMatchObject(refused('belongs to the release first in namespace default'));
  await follow(orphaned);
  expect(await install('second', 'crds.install=true')).toMatchObject(fine);
  expect(await server.kubectl(['get', 'logtopic', 'orders'])).toMatchObject(fine);
});
