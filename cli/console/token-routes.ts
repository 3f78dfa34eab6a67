import { deferred } from '../../util/deferred.ts';
import { withRoute } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import type { Route } from '../connection/route.ts';

const MAX_TOKENS = 16;

/** The command's route under each token that a page has brought. On a cluster, each holds a tunnel open. */
export class TokenRoutes {
  readonly #flags: ConnectionFlags;
  readonly #held = new Map<string, { readonly route: Promise<Route>; readonly release: () => void }>();

  constructor(flags: ConnectionFlags) {
    this.#flags = flags;
  }

  get(token: string): Promise<Route> {
    const held = this.#held.get(token);
    if (held) return held.route;
    const [oldest] = this.#held.keys();
    if (this.#held.size >= MAX_TOKENS) this.#drop(oldest!);
    const [route, released] = [deferred<Route>(), deferred()];
    this.#held.set(token, { route: route.promise, release: () => released.resolve() });
    withRoute({ ...this.#flags, token }, (opened) => {
      route.resolve(opened);
      return released.promise;
    }).catch((error: unknown) => {
      this.#drop(token);
      route.reject(error);
    });
    return route.promise;
  }

  close(): void {
    for (const token of this.#held.keys()) this.#drop(token);
  }

  #drop(token: string): void {
    this.#held.get(token)?.release();
    this.#held.delete(token);
  }
}
