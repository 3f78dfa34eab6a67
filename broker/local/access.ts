/** Access in local mode: files in the data directory, which every broker of the set polls. */
import { readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { readKeyFile } from '../../access/key-file.ts';
import { NO_GRANTS } from '../../crds/access.ts';
import type { AccessPolicy, CreationPolicy } from '../../crds/access.ts';
import { policyOf } from '../../crds/resolve-access.ts';
import type { ResolvedTopic } from '../../crds/resolve.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { AccessSource, AccessState } from '../access.ts';
import type { Certificate } from '../net/tls.ts';
import type { Logger } from '../system/system.ts';

export interface LocalAccess {
  /** Whether callers need one. */
  readonly tokens?: boolean | undefined;
  /** The paths of the files. */
  readonly tls?: Certificate | undefined;
}

const POLICY_FILE = '.access.json';
const POLL_MS = 500;

/** Hands the topics' `access` to the brokers, and gives what the user should be told about it. */
export async function publishPolicy(
  root: string,
  topics: readonly ResolvedTopic[],
  createdTopics: CreationPolicy | undefined,
  { tokens }: LocalAccess,
): Promise<string[]> {
  const path = join(root, POLICY_FILE);
  const stated = topics.flatMap(({ name, spec: { access } }) => (access ? [{ name, access }] : []));
  if (stated.length === 0 && !createdTopics) await rm(path, { force: true });
  else {
    const policy = policyOf(
      '',
      stated.map(({ access }) => access),
      stated,
    );
    await writeFile(`${path}.new`, JSON.stringify({ ...policy, createdTopics }));
    await rename(`${path}.new`, path);
  }
  const provider = stated.find(({ access }) => access.oidc);
  return stated.flatMap(({ name, access }) => {
    const among = (...fields: string[]): string[] =>
      fields.filter((field) => field in access).map((field) => `access.${field}`);
    const accounts = access.grants?.some((grant) => grant.serviceAccount) ? ['grants to a serviceAccount'] : [];
    const clusterOnly = [...among('keys', 'tls', 'networkPolicy'), ...accounts];
    const idle = tokens ? [] : among('grants', 'oidc', 'quotas');
    const outvoted = access.oidc && JSON.stringify(access.oidc) !== JSON.stringify(provider?.access.oidc);
    return [
      ...(clusterOnly.length > 0 ? [`${name}: only a cluster acts on ${clusterOnly.join(', ')}.`] : []),
      ...(idle.length > 0 ? [`${name}: anyone may use it. For ${idle.join(', ')} to count, start with --tokens.`] : []),
      ...(outvoted
        ? [`${name}: the brokers trust one provider, so they use the access.oidc of ${provider?.name}.`]
        : []),
    ];
  });
}

async function readPolicy(root: string): Promise<AccessPolicy> {
  try {
    return JSON.parse(await readFile(join(root, POLICY_FILE), 'utf8')) as AccessPolicy;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return NO_GRANTS;
    throw error;
  }
}

async function readCertificate(paths: Certificate): Promise<Certificate> {
  try {
    const [cert, key, ca] = await Promise.all(
      [paths.cert, paths.key, paths.ca].map(async (path) => path && readFile(path, 'utf8')),
    );
    return { cert: cert ?? '', key: key ?? '', ca };
  } catch (cause) {
    throw new LogtopicError('INVALID_CONFIG', `Cannot read the TLS certificate: ${messageOf(cause)}.`, { cause });
  }
}

export async function localAccess(root: string, { tokens, tls }: LocalAccess, logger: Logger): Promise<AccessSource> {
  let current: AccessState = {
    policy: await readPolicy(root),
    ring: tokens ? await readKeyFile(root) : undefined,
    certificate: tls && (await readCertificate(tls)),
  };
  const failures = new Map<keyof AccessState, string>();
  let changed = (): void => {};
  let reading: Promise<void> | undefined;

  const update = async <Part extends keyof AccessState>(
    part: Part,
    read: Promise<AccessState[Part]>,
  ): Promise<void> => {
    try {
      const value = await read;
      current = { ...current, [part]: value };
      failures.delete(part);
    } catch (cause) {
      const error = messageOf(cause);
      if (failures.get(part) !== error) logger.error({ error }, 'cannot read the access settings; the old ones stay');
      failures.set(part, error);
    }
  };
  const readAll = async (): Promise<void> => {
    await update('policy', readPolicy(root));
    if (tokens) await update('ring', readKeyFile(root));
    if (tls) await update('certificate', readCertificate(tls));
    changed();
  };
  const poll = (): Promise<void> => (reading ??= readAll().finally(() => (reading = undefined)));
  return {
    get current() {
      return current;
    },
    // A read that is under way may have begun before the change.
    refresh: async () => (reading ? reading.then(poll) : poll()),
    watch(callback) {
      changed = callback;
      const timer = setInterval(() => void poll(), POLL_MS).unref();
      return () => {
        changed = () => {};
        clearInterval(timer);
      };
    },
  };
}
