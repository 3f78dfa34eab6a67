/** What may follow the words that have been typed. The shells' scripts only ask, and quote the answers. */
import type { Command, Option } from 'commander';
import { systemClock, within } from '../../util/clock.ts';
import { chooseRoute, withClient } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';

/** Someone is waiting at a prompt. */
const PATIENCE_MS = 3_000;

/** The last word is the one to complete, and may be empty. No candidate leaves it to the shell, which offers files. */
export async function complete(program: Command, words: readonly string[]): Promise<string[]> {
  const typed = words.at(-1) ?? '';
  let [command, before] = [program, words.slice(0, -1)];
  for (let next; (next = command.commands.find((one) => one.name() === before[0]));) {
    [command, before] = [next, before.slice(1)];
  }
  const candidates = await candidatesOf(command, before, typed).catch(() => []);
  return candidates.filter((candidate) => candidate.startsWith(typed));
}

async function candidatesOf(command: Command, before: string[], typed: string): Promise<readonly string[]> {
  const help = command.createHelp();
  const takesValue = ({ long, short, required }: Option): boolean => required && [long, short].includes(before.at(-1));
  const option = before.length > 0 ? command.options.find(takesValue) : undefined;
  if (!option && typed.startsWith('-')) return help.visibleOptions(command).flatMap(({ long }) => long ?? []);
  if (command.commands.length > 0) return help.visibleCommands(command).map((one) => one.name());

  command.exitOverride().configureOutput({ writeErr: () => {} });
  command.args = command.parseOptions(option ? before.slice(0, -1) : before).operands;
  const subject = option ?? command.registeredArguments[command.args.length];
  if (subject?.argChoices) return subject.argChoices;
  const kind = subject?.name() === 'set' ? 'topic' : subject?.name();
  if ((kind !== 'topic' && kind !== 'group') || !command.options.some(({ long }) => long === '--url')) return [];

  // Parsing options alone leaves out those that the environment gives.
  if (command.getOptionValueSource('url') !== 'cli' && process.env.LOGTOPIC_URL) {
    command.setOptionValueWithSource('url', process.env.LOGTOPIC_URL, 'env');
  }
  chooseRoute(command);
  const names = withClient(command.opts<ConnectionFlags>(), async (client) =>
    kind === 'group'
      ? (await client.groups.list()).map(({ group }) => group)
      : (await client.topics()).filter((topic) => !topic.startsWith('__')),
  );
  return (await within(systemClock, PATIENCE_MS, names)) ?? [];
}
