import { InvalidArgumentError, Option } from 'commander';
import type { Command } from 'commander';
import type { KeyRing } from '../../access/keys.ts';
import { KEYS_ENTRY, keysSecretName, RIGHTS } from '../../crds/access.ts';
import type { Right } from '../../crds/access.ts';
import { topicNameProblem } from '../../crds/names.ts';
import { DAY, HOUR } from '../../crds/units.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { parseDuration } from '../flags/values.ts';
import { addClusterOptions, IS_PLUGIN, namesCluster } from '../flags/cluster.ts';
import type { ClusterFlags } from '../flags/cluster.ts';
import { note, usageError } from '../terminal/messages.ts';

interface CreateFlags extends ClusterFlags {
  data: string;
  set?: string;
  can: Right[];
  topic?: string[];
  group?: string[];
  transactionalId?: string[];
  name: string;
  ttl: number;
}

const MAX_TTL_MS = 100 * 365 * DAY;
/** Brokers take no longer ones. */
const MAX_TOKEN_LENGTH = 12 * 1024;

function parseRights(text: string, previous: Right[] = []): Right[] {
  const rights = text.split(',').map((name) => RIGHTS.find((right) => right === name.trim()));
  if (rights.includes(undefined))
    throw new InvalidArgumentError(`Give ${RIGHTS.join(', ')}, or several with commas between.`);
  return [...new Set([...previous, ...(rights as Right[])])];
}

function parseTtl(text: string): number {
  const ms = text === 'forever' ? Infinity : parseDuration(text);
  if (ms === Infinity || (ms >= 1000 && ms <= MAX_TTL_MS)) return ms;
  throw new InvalidArgumentError('Give from 1s to 100 years, or forever.');
}

function parseName(text: string): string {
  if (/^\P{Cc}{1,249}$/u.test(text)) return text;
  throw new InvalidArgumentError('Give 1 to 249 characters.');
}

function collectTopic(text: string, previous: string[] = []): string[] {
  const problem = text === '*' ? undefined : topicNameProblem(text.replace(/\*$/, ''));
  if (problem) throw new InvalidArgumentError(problem);
  return [...previous, text];
}

function parseKeyName(text: string): string {
  if (/^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$/.test(text)) return text;
  throw new InvalidArgumentError('Give up to 40 lower-case letters, digits and dashes.');
}

const EXAMPLES = `
Examples:
  export LOGTOPIC_TOKEN=$(logtopic token create --can produce,consume)
  logtopic token create --can consume --topic orders --ttl 15m -n shop`;

export function define(token: Command): void {
  token.description('make tokens, and rotate the keys that sign them');
  const local = (name: string, description: string): Command =>
    token.command(name).description(description).option('--data <dir>', 'of "logtopic serve --tokens"', 'data');
  addClusterOptions(local('create', "print a token signed with the broker set's key"))
    .option(
      '--set <topic>',
      "on a cluster, any topic of the broker set (default: --topic, or the namespace's only set)",
    )
    .requiredOption('--can <rights>', `${RIGHTS.join(', ')}, or several with commas between`, parseRights)
    .option(
      '--topic <topic>',
      'only for this topic, or with a last * for the created topics that start so (repeatable; default: every topic)',
      collectTopic,
    )
    .option(
      '--group <group>',
      'consume only as this group; a last * stands for any ending (repeatable)',
      (text, all: string[] = []) => [...all, parseName(text)],
    )
    .option(
      '--transactional-id <id>',
      'use only this transactional id; a last * stands for any ending (repeatable)',
      (text, all: string[] = []) => [...all, parseName(text)],
    )
    .option('--name <name>', 'its holder, known as token:NAME in quotas and refusals', parseName, 'cli')
    .addOption(
      new Option('--ttl <duration>', 'how long it is good, or forever').argParser(parseTtl).default(HOUR, '1h'),
    )
    .addHelpText('after', EXAMPLES)
    .action(create);
  local('keys', 'list the signing keys; the last signs new tokens').action(keys);
  local('rotate', 'add a key that signs from now on; earlier tokens stay good')
    .argument('<key>', 'a name for it, such as 2026-06', parseKeyName)
    .action(rotate);
  local('retire', 'remove a key, which ends its tokens and their connections')
    .argument('<key>', 'its name')
    .action(retire);
  token.addHelpText(
    'after',
    '\nOn a cluster, keys are rotated and retired by editing spec.access.keys of the LogTopic.',
  );
}

async function clusterKeys(flags: CreateFlags): Promise<KeyRing> {
  const [{ withNamespace }, { setOf }, { parseKeyRing }] = await Promise.all([
    import('../cluster/namespace.ts'),
    import('../../operator/names.ts'),
    import('../../access/keys.ts'),
  ]);
  return withNamespace(flags, async (kube) => {
    const named = [
      ...(flags.set === undefined ? [] : [flags.set]),
      ...(flags.topic ?? []).filter((name) => !name.endsWith('*')),
    ];
    const sets = new Set<string>();
    for (const name of named.length > 0 ? named : [undefined]) sets.add(setOf(await kube.findTopic(name)));
    if (sets.size > 1) throw usageError('These topics run on different brokers. Make a token for each.');
    const name = keysSecretName([...sets][0]!);
    const entries = await kube.secret(name);
    if (entries) return parseKeyRing(entries[KEYS_ENTRY] ?? '', `Secret ${name}`);
    throw new LogtopicError(
      'FORBIDDEN',
      `Making a token takes the Secret ${name} in ${kube.namespace}, which is not there yet, or which you may not read.`,
    );
  });
}

async function create(flags: CreateFlags, command: Command): Promise<void> {
  const { data, can, topic: topics, group: groups, transactionalId: transactionalIds, name, ttl } = flags;
  if (groups && !can.includes('consume')) throw usageError('--group only limits consuming. Add --can consume.');
  if (transactionalIds && !can.includes('produce'))
    throw usageError('--transactional-id only limits producing. Add --can produce.');
  const namesData = command.getOptionValueSource('data') === 'cli';
  const onCluster = namesCluster(flags) || flags.set !== undefined || (IS_PLUGIN && !namesData);
  if (onCluster && namesData) throw usageError('Give --data or a cluster, not both.');
  const [{ readKeyFile }, { createToken }] = await Promise.all([
    import('../../access/key-file.ts'),
    import('../../access/tokens.ts'),
  ]);
  const ring = onCluster ? await clusterKeys(flags) : await readKeyFile(data);
  const expiresAt = ttl === Infinity ? undefined : Date.now() + ttl;
  const token = await createToken(ring, { name, can, topics, groups, transactionalIds, expiresAt });
  if (token.length > MAX_TOKEN_LENGTH) throw usageError('The token would be too long. Name fewer topics and groups.');
  process.stdout.write(`${token}\n`);
}

async function keys({ data }: { data: string }): Promise<void> {
  const { readKeyFile } = await import('../../access/key-file.ts');
  for (const name of namesOf(await readKeyFile(data))) process.stdout.write(`${name}\n`);
}

function namesOf({ keys }: KeyRing): string[] {
  return keys.map(({ name }) => name);
}

async function changeKeys(data: string, change: (names: string[], most: number) => string[]): Promise<void> {
  const [{ changeKeyFile }, { MAX_KEYS, withKeys }] = await Promise.all([
    import('../../access/key-file.ts'),
    import('../../access/keys.ts'),
  ]);
  await changeKeyFile(data, (ring) => withKeys(ring, change(namesOf(ring), MAX_KEYS)));
}

async function rotate(key: string, { data }: { data: string }): Promise<void> {
  await changeKeys(data, (names, most) => {
    if (names.includes(key)) throw usageError(`There is a key ${key} already. Choose another name.`);
    if (names.length >= most) throw usageError(`There are ${most} keys, which is the limit. Retire one.`);
    return [...names, key];
  });
  note(`${key} signs from now on. Tokens of the other keys stay good until: logtopic token retire KEY`);
}

async function retire(key: string, { data }: { data: string }): Promise<void> {
  await changeKeys(data, (names) => {
    if (!names.includes(key)) throw usageError(`There is no key ${JSON.stringify(key)}, only ${names.join(', ')}.`);
    if (names.length === 1) throw usageError(`${key} is the only key. First add one: logtopic token rotate NAME`);
    return names.filter((name) => name !== key);
  });
  note(`${key} is retired, and its tokens are no longer good`);
}
