import { chmodSync, copyFileSync, readFileSync, symlinkSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { CLI } from '../support/cli.ts';
import { tempDir } from '../support/temp.ts';
import { Namespace, operator, run } from './support/cluster.ts';
import { clientOf, read, write } from './support/traffic.ts';

beforeAll(() => operator.install());

/** Shell blocks, whole, and the commands in running text. */
function commandsIn(markdown: string) {
  const found = markdown.matchAll(/```(\w*)\n([^]*?)```|`([^`]+)`/g);
  return [...found].flatMap(([, language, block, inline]) => {
    if (block !== undefined) return language === 'sh' ? [block.trim()] : [];
    return /^(logtopic|kubectl|helm)\s/.test(inline!) ? [inline!.replace(/\s*\n\s*/g, ' ')] : [];
  });
}

/** The sections of the operations page that the runbook sends its reader to. */
function linkedSections(runbook: string) {
  const sections = readFileSync('docs/how-to/operate.md', 'utf8').split(/^##+ /m);
  const anchorOf = (section: string) =>
    section
      .split('\n')[0]!
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-');
  return [...new Set(runbook.match(/(?<=\(operate\.md#)[\w-]+/g))].map((anchor) => {
    const section = sections.find((one) => anchorOf(one) === anchor);
    if (section === undefined) throw new Error(`docs/how-to/operate.md has no section #${anchor}`);
    return section;
  });
}

test('every command of the runbook, and of the procedures that it links to, works as written', async () => {
  const runbook = readFileSync('docs/how-to/runbook.md', 'utf8');
  const [own, linked] = [commandsIn(runbook), linkedSections(runbook).flatMap(commandsIn)];
  expect(own).toContain('logtopic describe orders -n shop');
  expect(linked).not.toEqual([]);

  const directory = tempDir();
  chmodSync(CLI, 0o755);
  for (const name of ['logtopic', 'kubectl-logtopic']) symlinkSync(CLI, join(directory, name));
  copyFileSync(process.env.KUBECONFIG!, join(directory, 'kubeconfig'));
  vi.stubEnv('PATH', `${directory}${delimiter}${process.env.PATH}`);
  vi.stubEnv('KUBECONFIG', join(directory, 'kubeconfig'));
  onTestFinished(() => void vi.unstubAllEnvs());

  const namespace = await Namespace.make('shop');
  await namespace.apply('orders', { partitions: 2 });
  await namespace.settled('orders');
  const client = await clientOf(namespace, 'orders');
  await write(client, 'orders', ['kept']);
  const follow = async (command: string) => {
    // An earlier command may have deleted the group.
    if (command.includes('billing')) await read(client, 'orders', 'billing');
    await expect.soft(run('bash', ['-e', '-o', 'pipefail', '-c', command]), command).resolves.toBeDefined();
    await namespace.settled('orders');
  };

  for (const command of new Set(own)) await follow(command);
  // That page leaves the namespace to the reader's context.
  await run('kubectl', ['config', 'set-context', '--current', '--namespace=shop']);
  for (const command of new Set(linked)) await follow(command);
  await namespace.inSync((await namespace.get('LogTopic', 'orders')).status!.brokers!);
  expect(await read(client, 'orders')).toEqual(['kept']);
});
