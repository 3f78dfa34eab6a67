/** Requests to the Kubernetes API: JSON over kept-alive connections, with no rate limit of its own. */
import { readFile } from 'node:fs/promises';
import http from 'node:http';
import https from 'node:https';
import { isIPv6 } from 'node:net';
import { LogtopicError, messageOf } from '../protocol/errors.ts';
import { onAbort } from '../util/abort.ts';

/** Enough for a burst of failovers, and few enough that their TLS handshakes do not become the delay. */
const MAX_CONNECTIONS = 24;
const MAX_REPLY_BYTES = 256 * 1024 * 1024;
export const SERVICE_ACCOUNT_DIR = '/var/run/secrets/kubernetes.io/serviceaccount';
const TOKEN_REREAD_MS = 30_000;

export interface ApiAccess {
  /** Such as `https://10.0.0.1:443`. */
  readonly server: string;
  /** TLS options and headers. It is asked before every request, so credentials may rotate. */
  credentials(): Promise<https.RequestOptions>;
  /** Told when the API server does not accept them. */
  refused?(): void;
}

export interface CallOptions {
  body?: unknown;
  timeoutMs?: number;
  signal?: AbortSignal;
}

type Method = 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';

/** The HTTP status with which the API server refused, or `undefined` if it never answered. */
export function statusOf(error: unknown): number | undefined {
  const status = error instanceof LogtopicError ? error.details.status : undefined;
  return typeof status === 'number' ? status : undefined;
}

/** For `catch`: gives `undefined` if the API server answered with one of these statuses. */
export function absentOn(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!statuses.includes(statusOf(error) ?? 0)) throw error;
  };
}

export function withQuery(path: string, query: Record<string, string | undefined>): string {
  const given = Object.entries(query).filter((field): field is [string, string] => Boolean(field[1]));
  return given.length > 0 ? `${path}?${new URLSearchParams(given).toString()}` : path;
}

export function refusal(what: string, status: number, message: string): LogtopicError {
  const text = `The Kubernetes API answered ${status} to ${what}: ${message}`;
  return new LogtopicError('STORE_UNAVAILABLE', text, { details: { status, reason: message } });
}

/** Every failure but one to sign in is a STORE_UNAVAILABLE. A write that fails without a status may still take effect. */
export class KubeApi {
  /** How far the API server's clock was ahead of ours at its last answer, to the second. */
  clockOffsetMs = 0;
  readonly access: ApiAccess;
  readonly #protocol: typeof http | typeof https;
  readonly #agent: http.Agent;

  constructor(access: ApiAccess) {
    this.access = access;
    this.#protocol = access.server.startsWith('http:') ? http : https;
    // The API server drops a connection that is idle for 90 s. Ours go first, so that no write meets a closing one.
    this.#agent = new this.#protocol.Agent({ keepAlive: true, maxSockets: MAX_CONNECTIONS, timeout: 60_000 });
  }

  async call<T>(method: Method, path: string, { body, timeoutMs = 15_000, signal }: CallOptions = {}): Promise<T> {
    const attempt = new AbortController();
    let timer: NodeJS.Timeout | undefined;
    const forget = onAbort(signal, () => attempt.abort(signal?.reason));
    try {
      signal?.throwIfAborted();
      // Signing in may wait for a person, so the time starts after it.
      const credentials = await this.access.credentials();
      timer = setTimeout(() => attempt.abort(new Error(`no answer within ${timeoutMs} ms`)), timeoutMs);
      const response = await this.#send(method, path, body, { agent: this.#agent, ...credentials }, attempt.signal);
      return JSON.parse(await readAll(response)) as T;
    } catch (error) {
      if (error instanceof LogtopicError) throw error;
      // Whatever silenced this connection has probably silenced the idle ones too.
      for (const idle of Object.values(this.#agent.freeSockets).flat()) idle?.destroy();
      throw this.#unreachable(attempt.signal.aborted ? attempt.signal.reason : error);
    } finally {
      clearTimeout(timer);
      forget();
    }
  }

  /** The lines of an endless reply, on a connection of its own. */
  async *lines(path: string, signal: AbortSignal): AsyncGenerator<string, void> {
    try {
      const credentials = await this.access.credentials();
      const response = await this.#send('GET', path, undefined, { agent: false, ...credentials }, signal);
      let rest = '';
      for await (const chunk of response.setEncoding('utf8') as AsyncIterable<string>) {
        const lines = (rest + chunk).split('\n');
        rest = lines.pop()!;
        if (rest.length > MAX_REPLY_BYTES) throw new Error('a line of its reply has no end');
        yield* lines.filter((line) => line !== '');
      }
    } catch (error) {
      throw error instanceof LogtopicError ? error : this.#unreachable(signal.aborted ? signal.reason : error);
    }
  }

  close(): void {
    this.#agent.destroy();
  }

  async #send(
    method: Method,
    path: string,
    body: unknown,
    credentials: https.RequestOptions,
    signal: AbortSignal,
  ): Promise<http.IncomingMessage> {
    const payload = body === undefined ? undefined : JSON.stringify(body);
    const headers = {
      ...(credentials.headers as http.OutgoingHttpHeaders),
      // The keys that sign ServiceAccount tokens are served only under the second type.
      accept: 'application/json, application/jwk-set+json',
      'user-agent': 'logtopic',
      ...(payload !== undefined && {
        'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json',
        'content-length': Buffer.byteLength(payload),
      }),
    };
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      signal.throwIfAborted();
      // A request that still waits for a connection reports its abort only once it gets one.
      signal.addEventListener('abort', () => reject(signal.reason as Error), { once: true });
      const options = { ...credentials, method, headers, signal };
      this.#protocol
        .request(this.access.server + path, options, resolve)
        .on('error', reject)
        .end(payload);
    });
    const status = response.statusCode ?? 0;
    if (response.headers.date) this.clockOffsetMs = Date.parse(response.headers.date) - Date.now() || 0;
    if (status >= 200 && status < 300) return response;
    if (status === 401) this.access.refused?.();
    throw refusal(`${method} ${path}`, status, explanationOf(await readAll(response)));
  }

  #unreachable(cause: unknown): LogtopicError {
    const message = `Cannot reach the Kubernetes API at ${this.access.server}: ${messageOf(cause)}.`;
    return new LogtopicError('STORE_UNAVAILABLE', message, { cause });
  }
}

async function readAll(response: http.IncomingMessage): Promise<string> {
  let text = '';
  for await (const chunk of response.setEncoding('utf8') as AsyncIterable<string>) {
    text += chunk;
    if (text.length > MAX_REPLY_BYTES) throw new Error(`its reply is over ${MAX_REPLY_BYTES} bytes`);
  }
  return text;
}

/** The API server explains itself in a Status object. A proxy in front of it may send anything. */
function explanationOf(body: string): string {
  try {
    return (JSON.parse(body) as { message: string }).message.slice(0, 2000);
  } catch {
    return body.trim().slice(0, 200);
  }
}

/** The pod's own service account. The kubelet replaces its token from time to time. */
export function inClusterAccess(env = process.env, dir = SERVICE_ACCOUNT_DIR, rereadMs = TOKEN_REREAD_MS): ApiAccess {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = '443' } = env;
  if (!host) {
    const message = 'KUBERNETES_SERVICE_HOST is not set, so this is not a pod. For a local broker, run: logtopic serve';
    throw new LogtopicError('INVALID_CONFIG', message);
  }
  const read = async (): Promise<https.RequestOptions> => ({
    ca: await readFile(`${dir}/ca.crt`, 'utf8'),
    headers: { authorization: `Bearer ${(await readFile(`${dir}/token`, 'utf8')).trim()}` },
  });
  let last: { at: number; options: Promise<https.RequestOptions> } | undefined;
  return {
    server: `https://${isIPv6(host) ? `[${host}]` : host}:${port}`,
    credentials() {
      if (!last || performance.now() - last.at >= rereadMs) {
        last = { at: performance.now(), options: read() };
        last.options.catch(() => (last = undefined));
      }
      return last.options;
    },
  };
}
