/** Finds, reads and merges kubeconfig files by kubectl's rules. This loads zod and yaml: a broker must not import it. */
import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve, sep } from 'node:path';
import { parse } from 'yaml';
import * as z from 'zod';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';

const text = z.string();
const texts = z.array(text);

const execSchema = z
  .object({
    apiVersion: text,
    command: text,
    args: texts,
    env: z.array(z.object({ name: text, value: text.default('') })),
    installHint: text,
    provideClusterInfo: z.boolean(),
    interactiveMode: text,
  })
  .partial();

const clusterSchema = z
  .object({
    server: text,
    'certificate-authority': text,
    'certificate-authority-data': text,
    'insecure-skip-tls-verify': z.boolean(),
    'tls-server-name': text,
    'proxy-url': text,
    extensions: z.array(z.object({ name: text, extension: z.unknown() }).partial()),
  })
  .partial();

const userSchema = z
  .object({
    token: text,
    tokenFile: text,
    username: text,
    password: text,
    'client-certificate': text,
    'client-certificate-data': text,
    'client-key': text,
    'client-key-data': text,
    as: text,
    'as-uid': text,
    'as-groups': texts,
    'as-user-extra': z.record(text, texts),
    exec: execSchema,
    'auth-provider': z.object({ name: text, config: z.record(text, text).default({}) }),
  })
  .partial();

const contextSchema = z.object({ cluster: text, user: text, namespace: text }).partial();

const name = text.default('');
const fileSchema = z.object({
  kind: z.enum(['Config', '']).optional(),
  'current-context': name,
  clusters: z.array(z.object({ name, cluster: clusterSchema.default({}) })).default([]),
  users: z.array(z.object({ name, user: userSchema.default({}) })).default([]),
  contexts: z.array(z.object({ name, context: contextSchema.default({}) })).default([]),
});

export type ClusterEntry = z.infer<typeof clusterSchema>;
export type ExecEntry = z.infer<typeof execSchema>;
export type UserEntry = z.infer<typeof userSchema> & { readonly origin?: { file: string; name: string } };

/** Every path in it is absolute. */
export interface Kubeconfig {
  currentContext: string;
  readonly clusters: Map<string, ClusterEntry>;
  readonly users: Map<string, UserEntry>;
  readonly contexts: Map<string, z.infer<typeof contextSchema>>;
}

export function invalid(message: string, cause?: unknown): LogtopicError {
  return new LogtopicError('INVALID_CONFIG', message, { cause });
}

/** A file that is named must exist; others may be missing. Whichever file first gives a name or a context wins. */
export function loadKubeconfig(named: string | undefined, env: NodeJS.ProcessEnv): Kubeconfig {
  const listed = env.KUBECONFIG
    ? env.KUBECONFIG.split(delimiter).filter(Boolean)
    : [join(env.HOME || homedir(), '.kube', 'config')];
  const merged: Kubeconfig = { currentContext: '', clusters: new Map(), users: new Map(), contexts: new Map() };
  const add = <T>(entries: Map<string, T>, key: string, entry: T): unknown =>
    entries.has(key) || entries.set(key, entry);
  for (const file of named ? [named] : listed) {
    const config = readOne(file, Boolean(named));
    if (!config) continue;
    const beside = (path: string | undefined): string | undefined => path && resolve(dirname(file), path);
    merged.currentContext ||= config['current-context'];
    for (const { name, context } of config.contexts) add(merged.contexts, name, context);
    for (const { name, cluster } of config.clusters) {
      add(merged.clusters, name, { ...cluster, 'certificate-authority': beside(cluster['certificate-authority']) });
    }
    for (const { name, user } of config.users) {
      for (const field of ['tokenFile', 'client-certificate', 'client-key'] as const) user[field] = beside(user[field]);
      // A bare command is looked for on the PATH.
      if (user.exec?.command?.includes(sep)) user.exec.command = beside(user.exec.command);
      add(merged.users, name, { ...user, origin: { file, name } });
    }
  }
  return merged;
}

function readOne(file: string, required: boolean): z.infer<typeof fileSchema> | undefined {
  const unreadable = (why: string): LogtopicError => invalid(`Cannot read the kubeconfig ${file}: ${why}.`);
  let value: unknown;
  try {
    // Without `prettyErrors`, a message does not quote the file, which holds credentials.
    const options = { version: '1.1', uniqueKeys: false, prettyErrors: false, logLevel: 'error' } as const;
    value = JSON.parse(
      JSON.stringify(parse(readFileSync(file, 'utf8'), options)),
      (_, field: unknown) => field ?? undefined,
    );
  } catch (error) {
    if (!required && (error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw unreadable(messageOf(error));
  }
  const { data, error } = fileSchema.safeParse(value ?? {});
  if (error) throw unreadable(`${error.issues[0]!.path.join('.') || 'the file'}: ${error.issues[0]!.message}`);
  for (const list of ['clusters', 'users', 'contexts'] as const) {
    const twice = data[list].map((entry) => entry.name).find((one, at, all) => all.indexOf(one) < at);
    if (twice !== undefined) throw unreadable(`two of its ${list} are named ${JSON.stringify(twice)}`);
  }
  return data;
}
