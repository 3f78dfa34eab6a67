import { readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import type { ConnectionOptions } from 'node:tls';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { TokenSource } from './credentials.ts';

export interface NodeCredentials {
  /** A function is asked before each new connection. Default: the file `LOGTOPIC_TOKEN_FILE`, or else `LOGTOPIC_TOKEN`. */
  token?: TokenSource | undefined;
  /** Read again before each new connection, as a projected ServiceAccount token must be. */
  tokenFile?: string | undefined;
  /**
   * For `wss://` addresses. `ca` defaults to the file `LOGTOPIC_CA_FILE`, or else `LOGTOPIC_CA`, or else the public CAs.
   * At `LOGTOPIC_URL`, `servername` defaults to `LOGTOPIC_TLS_SERVER_NAME`.
   */
  tls?: Pick<ConnectionOptions, 'ca' | 'cert' | 'key' | 'servername'> | undefined;
}

/** A file wins over `LOGTOPIC_TOKEN`, which a pod may have only because it takes its URL from the same Secret. */
export function tokenOf({ token, tokenFile }: NodeCredentials, env: NodeJS.ProcessEnv): TokenSource | undefined {
  const file = tokenFile || env.LOGTOPIC_TOKEN_FILE;
  return token ?? (file ? () => readFile(file, 'utf8') : env.LOGTOPIC_TOKEN);
}

export function caOf(caFile: string | undefined, env: NodeJS.ProcessEnv): string | undefined {
  const file = caFile || env.LOGTOPIC_CA_FILE;
  try {
    return file ? readFileSync(file, 'utf8') : env.LOGTOPIC_CA || undefined;
  } catch (cause) {
    throw new LogtopicError('INVALID_CONFIG', `Cannot read the CA: ${messageOf(cause)}.`, { cause });
  }
}

/** The name to look for in the brokers' certificate. It goes with `LOGTOPIC_URL`, and with no other broker set. */
export function serverNameOf(url: unknown, env: NodeJS.ProcessEnv): string | undefined {
  return (url === env.LOGTOPIC_URL && env.LOGTOPIC_TLS_SERVER_NAME) || undefined;
}
