/** Runs a kubeconfig's login plugin. It has the terminal, and as long as it likes: a person may be signing in. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { isatty } from 'node:tty';
import * as z from 'zod';
import { messageOf } from '../../protocol/errors.ts';
import { jsonOf } from '../../util/json.ts';
import { invalid } from './files.ts';
import type { ExecEntry } from './files.ts';

export interface Login {
  readonly token?: string | undefined;
  readonly cert?: string | undefined;
  readonly key?: string | undefined;
  /** Milliseconds since 1970. */
  readonly expiresAt: number;
}

const V1 = 'client.authentication.k8s.io/v1';
const V1_BETA = `${V1}beta1`;
const MAX_OUTPUT_LENGTH = 1024 * 1024;

const text = z.string().nullish();
const outputSchema = z.object({
  apiVersion: text,
  status: z.object({ token: text, clientCertificateData: text, clientKeyData: text, expirationTimestamp: text }),
});

/** Checks the entry, and gives the function that runs it. `cluster` is what a plugin that asks is told. */
export function execPlugin(exec: ExecEntry, cluster: object, env: NodeJS.ProcessEnv): () => Promise<Login> {
  const { apiVersion, command = '', args = [] } = exec;
  const failure = (why: string): Error => invalid(`The kubeconfig's login plugin ${JSON.stringify(command)} ${why}`);
  const mode = exec.interactiveMode || (apiVersion === V1_BETA ? 'IfAvailable' : '');
  if (!command) throw failure('needs a command.');
  if (apiVersion !== V1 && apiVersion !== V1_BETA) throw failure(`needs the apiVersion ${V1} or ${V1_BETA}.`);
  if (!['Never', 'IfAvailable', 'Always'].includes(mode))
    throw failure('needs an interactiveMode: Never, IfAvailable or Always.');

  return async () => {
    const interactive = mode !== 'Never' && isatty(0);
    if (mode === 'Always' && !interactive) throw failure('needs a terminal, and standard input is none.');
    const request = {
      kind: 'ExecCredential',
      apiVersion,
      spec: { ...(exec.provideClusterInfo && { cluster }), interactive },
    };
    const own = Object.fromEntries((exec.env ?? []).map(({ name, value }) => [name, value]));
    const child = spawn(command, args, {
      env: { ...env, ...own, KUBERNETES_EXEC_INFO: JSON.stringify(request) },
      stdio: [interactive ? 'inherit' : 'ignore', 'pipe', 'inherit'],
    });
    let output = '';
    child.stdout
      .setEncoding('utf8')
      .on('data', (chunk: string) => (output = (output + chunk).slice(0, MAX_OUTPUT_LENGTH)));
    const [code, signal] = (await once(child, 'close').catch((error: NodeJS.ErrnoException) => {
      throw failure(
        error.code === 'ENOENT'
          ? `is not installed. ${exec.installHint ?? ''}`.trim()
          : `cannot be run: ${messageOf(error)}.`,
      );
    })) as [number | null, string | null];
    if (code !== 0) throw failure(`failed with ${signal ?? `exit code ${code}`}.`);

    const printed = outputSchema.safeParse(jsonOf(output)).data;
    if (!printed) throw failure('printed no ExecCredential with a status.');
    if (printed.apiVersion !== apiVersion) throw failure(`did not answer in the apiVersion ${apiVersion}.`);
    const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp: expiry } = printed.status;
    if (!cert !== !key || (!token && !cert)) throw failure('must give a token, or a certificate and its key.');
    return {
      token: token || undefined,
      cert: cert || undefined,
      key: key || undefined,
      expiresAt: expiry ? Date.parse(expiry) : Infinity,
    };
  };
}
