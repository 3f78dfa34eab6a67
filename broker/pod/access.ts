/**
 * Access on a cluster. The operator publishes a ConfigMap, which brokers watch, and which tells them when to read
 * their Secrets again. A mounted Secret would take the kubelet over a minute to refresh.
 */
import { isDeepStrictEqual } from 'node:util';
import { parseKeyRing } from '../../access/keys.ts';
import type { KeyRing } from '../../access/keys.ts';
import type { Published } from '../../access/provider.ts';
import { ACCESS_ENTRY, accessMapName, KEYS_ENTRY, keysSecretName } from '../../crds/access.ts';
import type { PublishedAccess } from '../../crds/access.ts';
import { ofSet } from '../../kube/client.ts';
import type { KubeClient } from '../../kube/client.ts';
import { entriesOf } from '../../kube/fields.ts';
import type { Entries } from '../../kube/fields.ts';
import type { Objects } from '../../kube/kinds.ts';
import { sleep, systemClock } from '../../util/clock.ts';
import { messageOf } from '../../protocol/errors.ts';
import type { AccessSource, AccessState } from '../access.ts';
import type { Certificate } from '../net/tls.ts';
import { API_GRACE_MS } from '../system/restart-cache.ts';
import type { RestartCache } from '../system/restart-cache.ts';
import type { Logger } from '../system/system.ts';

export interface ClusterAccessOptions {
  readonly kube: KubeClient;
  readonly set: string;
  readonly logger: Logger;
  readonly restartCache: RestartCache;
  /** Ends the watch. */
  readonly signal: AbortSignal;
}

interface Known {
  published?: PublishedAccess;
  ring?: KeyRing;
  certificate?: Certificate;
}

const TIMEOUT_MS = 4_000;
const RETRY_MS = 500;
const COOLDOWN_MS = 1_000;

/** Resolves once everything has been read or recalled, or with `undefined` if the signal comes first. */
export async function clusterAccess(options: ClusterAccessOptions): Promise<AccessSource | undefined> {
  const source = new ClusterAccess(options);
  const startedAt = systemClock.elapsed();
  for (let waited = 1; !options.signal.aborted; waited++) {
    if (source.complete && (source.fresh || systemClock.elapsed() - startedAt > API_GRACE_MS)) return source;
    if (waited % 500 === 0)
      options.logger.warn({}, "waiting for the set's keys; see the condition AccessReady of its LogTopic");
    await sleep(systemClock, 20);
  }
  return undefined;
}

class ClusterAccess implements AccessSource {
  readonly #options: ClusterAccessOptions;
  /** Whether all of it has come from the API since this process started. */
  fresh = false;
  #known: Known;
  /** What the ConfigMap said when each Secret was last read. */
  readonly #read: { keyIds?: readonly string[]; tls?: PublishedAccess['tls'] } = {};
  #listener = (): void => {};
  #catchingUp = false;
  #refreshing = Promise.resolve();
  #refreshedAt = -Infinity;

  constructor(options: ClusterAccessOptions) {
    const { kube, set, logger, signal } = options;
    this.#options = options;
    this.#known = (options.restartCache.get('broker', 'access') as Known | undefined) ?? {};
    // One that is deleted changes nothing: the operator makes it again.
    void kube.watch('ConfigMap', {
      ...ofSet(set),
      signal,
      fieldSelector: `metadata.name=${accessMapName(set)}`,
      listed: (maps) => maps.forEach((map) => this.#heard(map)),
      changed: (map) => this.#heard(map),
      removed: () => {},
      failed: (error) => logger.warn({ error: messageOf(error) }, 'cannot watch the access settings'),
    });
  }

  get complete(): boolean {
    const { published, ring, certificate } = this.#known;
    return published !== undefined && ring !== undefined && (!published.tls || !!certificate);
  }

  get current(): AccessState {
    const { keyIds, tls, ...policy } = this.#known.published!;
    return { policy, ring: this.#known.ring, certificate: tls && this.#known.certificate };
  }

  watch(changed: () => void): () => void {
    this.#listener = changed;
    return () => (this.#listener = () => {});
  }

  readonly refresh = (): Promise<void> => {
    if (systemClock.elapsed() - this.#refreshedAt < COOLDOWN_MS) return this.#refreshing;
    // The cooldown starts when the read ends, so that reads do not pile up behind a slow API server.
    this.#refreshedAt = Infinity;
    return this.#readKeys()
      .catch(() => {})
      .finally(() => (this.#refreshedAt = systemClock.elapsed()));
  };

  readonly kubernetes = async (): Promise<Published> => {
    const { kube, signal, restartCache } = this.#options;
    const get = <T>(path: string): Promise<T> => kube.api.call<T>('GET', path, { timeoutMs: TIMEOUT_MS, signal });
    const { issuer } = await get<{ issuer: string }>('/.well-known/openid-configuration');
    const published = { issuer, jwks: await get<Published['jwks']>('/openid/v1/jwks') };
    restartCache.set('broker', 'issuer', published);
    return published;
  };

  get earlierKubernetes(): Published | undefined {
    return this.#options.restartCache.get('broker', 'issuer') as Published | undefined;
  }

  #learn(news: Known): void {
    this.#known = { ...this.#known, ...news };
    this.#options.restartCache.set('broker', 'access', this.#known);
    this.#listener();
  }

  #heard({ data }: Objects['ConfigMap']): void {
    this.#learn({ published: JSON.parse(data?.[ACCESS_ENTRY] ?? '') as PublishedAccess });
    void this.#catchUp();
  }

  async #catchUp(): Promise<void> {
    const { logger, signal } = this.#options;
    if (this.#catchingUp) return;
    this.#catchingUp = true;
    for (let failures = 0; !signal.aborted;) {
      const { keyIds, tls } = this.#known.published!;
      try {
        if (!isDeepStrictEqual(keyIds, this.#read.keyIds)) {
          await this.#readKeys();
          this.#read.keyIds = keyIds;
        } else if (tls && !isDeepStrictEqual(tls, this.#read.tls)) {
          const { 'tls.crt': cert = '', 'tls.key': key = '', 'ca.crt': ca } = await this.#secret(tls.secret);
          this.#read.tls = tls;
          this.#learn({ certificate: { cert, key, ca: ca || undefined } });
        } else {
          this.fresh = true;
          break;
        }
      } catch (error) {
        if (failures++ % 30 === 2) logger.warn({ error: messageOf(error) }, 'cannot read a Secret yet');
        await sleep(systemClock, RETRY_MS * Math.min(failures, 10), signal).catch(() => {});
      }
    }
    this.#catchingUp = false;
  }

  /** One at a time, so that a slow answer cannot bring a retired key back. */
  #readKeys(): Promise<void> {
    const name = keysSecretName(this.#options.set);
    const read = this.#refreshing.then(async () => {
      this.#learn({ ring: parseKeyRing((await this.#secret(name))[KEYS_ENTRY] ?? '', `Secret ${name}`) });
    });
    this.#refreshing = read.catch(() => {});
    return read;
  }

  async #secret(name: string): Promise<Entries> {
    const { kube, signal } = this.#options;
    return entriesOf(await kube.get('Secret', name, { timeoutMs: TIMEOUT_MS, signal }));
  }
}
