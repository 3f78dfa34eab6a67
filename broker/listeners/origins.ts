import type { IncomingHttpHeaders } from 'node:http';
import { LogtopicError } from '../../protocol/errors.ts';

export function isLoopback(hostname: string): boolean {
  return /^(localhost|.+\.localhost|127(\.\d{1,3}){3}|\[::1\]|::1)$/.test(hostname);
}

function parse(url: string): URL | undefined {
  return URL.canParse(url) ? new URL(url) : undefined;
}

/**
 * Keeps foreign web pages out. A browser lets any page open a WebSocket to, or post to, any address, but it names the
 * page in `Origin`. A page whose own name has been pointed at 127.0.0.1 gives itself away in `Host`.
 */
export class OriginPolicy {
  readonly #origins = new Set<string>();
  readonly #hostnames = new Set<string>();
  readonly #checksHost: boolean;

  constructor(listensOn: string, allowed: readonly string[]) {
    this.#checksHost = isLoopback(listensOn);
    for (const origin of allowed) {
      const url = parse(origin);
      if (origin === 'null') this.#origins.add(origin);
      else if (url?.host && ['', '/'].includes(url.pathname) && !url.host.includes('*')) {
        this.#origins.add(`${url.protocol}//${url.host}`);
        this.#hostnames.add(url.hostname);
      } else {
        throw new LogtopicError(
          'INVALID_ARGUMENT',
          `${JSON.stringify(origin)} is not an origin. Give a scheme, a host and perhaps a port: https://app.example.com.`,
        );
      }
    }
  }

  /** Throws FORBIDDEN. */
  check({ origin, host }: IncomingHttpHeaders): void {
    if (origin !== undefined && !this.#allowsOrigin(origin)) {
      throw new LogtopicError(
        'FORBIDDEN',
        `Pages from ${JSON.stringify(origin)} may not use this broker. To let them, name their origin in --allow-origin.`,
      );
    }
    if (host === undefined || !this.#checksHost) return;
    const hostname = parse(`http://${host}`)?.hostname ?? '';
    if (!isLoopback(hostname) && !this.#hostnames.has(hostname)) {
      throw new LogtopicError(
        'FORBIDDEN',
        `This broker does not answer to the name ${JSON.stringify(host)}. Use localhost, or name it in --allow-origin.`,
      );
    }
  }

  #allowsOrigin(origin: string): boolean {
    // Any page can make itself `null` with a sandboxed frame, but only a local file is `file://`.
    if (this.#origins.has(origin) || origin === 'file://') return true;
    const url = parse(origin);
    return url !== undefined && /^https?:$/.test(url.protocol) && isLoopback(url.hostname);
  }
}
