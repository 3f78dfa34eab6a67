import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { messageOf } from '../protocol/errors.ts';
import { COMPLETES_PLUGIN, presentAsPlugin } from './flags/cluster.ts';

/** In the order that `--help` lists them. Each module only declares its command, and loads the rest when run. */
const COMMANDS: Record<string, () => Promise<{ define: (command: Command) => void }>> = {
  serve: () => import('./commands/serve.ts'),
  produce: () => import('./commands/produce.ts'),
  consume: () => import('./commands/consume.ts'),
  describe: () => import('./commands/describe.ts'),
  topics: () => import('./commands/topics.ts'),
  groups: () => import('./commands/groups.ts'),
  transactions: () => import('./commands/transactions.ts'),
  console: () => import('./commands/console.ts'),
  proxy: () => import('./commands/proxy.ts'),
  doctor: () => import('./commands/doctor.ts'),
  bench: () => import('./commands/bench.ts'),
  backup: () => import('./commands/backup.ts'),
  restore: () => import('./commands/restore.ts'),
  plan: () => import('./commands/plan.ts'),
  dump: () => import('./commands/dump.ts'),
  verify: () => import('./commands/verify.ts'),
  recover: () => import('./commands/recover.ts'),
  replace: () => import('./commands/replace.ts'),
  token: () => import('./commands/token.ts'),
  completion: () => import('./commands/completion.ts'),
  operator: () => import('./commands/pod/operator.ts'),
  broker: () => import('./commands/pod/broker.ts'),
};

const manifest = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8')) as {
  version: string;
};

const program = new Command('logtopic')
  .description('A replicated, append-only log of records. Start with: logtopic serve')
  .version(manifest.version)
  .showHelpAfterError('(add --help to see the options)');
presentAsPlugin(program);

// A reader that has seen enough, such as `head`, is no failure.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') process.stderr.write(`logtopic: cannot write the output: ${error.message}\n`);
  process.exit(error.code === 'EPIPE' ? 0 : 1);
});

try {
  if (COMPLETES_PLUGIN) process.argv.splice(2, 0, '__complete', '--');
  const asked = process.argv[2] ?? '';
  const names = Object.hasOwn(COMMANDS, asked) ? [asked] : Object.keys(COMMANDS);
  for (const name of names) (await COMMANDS[name]!()).define(program.command(name));
  await program.parseAsync();
} catch (error) {
  process.stderr.write(`logtopic: ${messageOf(error)}\n`);
  process.exitCode = 1;
}
