import type { V1DeleteOptions } from '@kubernetes/client-node';
import { SET_LABEL } from '../crds/names.ts';
import { absentOn, withQuery } from './api.ts';
import type { CallOptions, KubeApi } from './api.ts';
import { pathOf } from './kinds.ts';
import type { Kind, Objects } from './kinds.ts';
import { listAndWatch } from './watch.ts';
import type { Selectors, WatchOptions } from './watch.ts';

/** With `strict`, a field that the kind does not have is refused, not dropped. */
type WriteOptions = CallOptions & { strict?: boolean };

const validating = (path: string, options?: WriteOptions): string =>
  withQuery(path, { fieldValidation: options?.strict ? 'Strict' : undefined });

export function ofSet(set: string): Selectors {
  return { labelSelector: `${SET_LABEL}=${set}` };
}

/**
 * The objects of one namespace, for brokers, the operator and the commands alike. They travel as plain JSON, since the
 * library's own calls drop the fields that they do not know, and loading it takes a second and 100 MiB.
 */
export class KubeClient {
  readonly api: KubeApi;
  /** Empty: all of them. */
  readonly namespace: string;

  constructor(api: KubeApi, namespace = '') {
    this.api = api;
    this.namespace = namespace;
  }

  in(namespace: string): KubeClient {
    return new KubeClient(this.api, namespace);
  }

  get<K extends Kind>(kind: K, name: string, options?: CallOptions): Promise<Objects[K]> {
    return this.api.call('GET', this.#path(kind, name), options);
  }

  find<K extends Kind>(kind: K, name: string, options?: CallOptions): Promise<Objects[K] | undefined> {
    return this.get(kind, name, options).catch(absentOn(404));
  }

  async list<K extends Kind>(kind: K, selectors: Selectors = {}, options?: CallOptions): Promise<Objects[K][]> {
    const path = withQuery(this.#path(kind), { ...selectors });
    return (await this.api.call<{ items: Objects[K][] }>('GET', path, options)).items;
  }

  watch<K extends Kind>(kind: K, options: Omit<WatchOptions<Objects[K]>, 'api' | 'path'>): Promise<void> {
    return listAndWatch({ ...options, api: this.api, path: this.#path(kind) });
  }

  create<K extends Kind>(kind: K, body: object, options?: WriteOptions): Promise<Objects[K]> {
    return this.api.call('POST', validating(this.#path(kind), options), { ...options, body });
  }

  update<K extends Kind>(kind: K, name: string, body: object, options?: WriteOptions): Promise<Objects[K]> {
    return this.api.call('PUT', validating(this.#path(kind, name), options), { ...options, body });
  }

  updateStatus<K extends Kind>(kind: K, name: string, body: object, options?: CallOptions): Promise<Objects[K]> {
    return this.api.call('PUT', `${this.#path(kind, name)}/status`, { ...options, body });
  }

  /** With a JSON merge patch. */
  patch<K extends Kind>(kind: K, name: string, body: object, options?: CallOptions): Promise<Objects[K]> {
    return this.api.call('PATCH', this.#path(kind, name), { ...options, body });
  }

  async delete(kind: Kind, name: string, body?: V1DeleteOptions, options?: CallOptions): Promise<undefined> {
    await this.api.call('DELETE', this.#path(kind, name), { ...options, body });
  }

  /** Deletes a pod if its disruption budget allows, and is refused with 429 if not. */
  async evict(name: string, deleteOptions: V1DeleteOptions, options?: CallOptions): Promise<undefined> {
    const metadata = { name, namespace: this.namespace };
    const body = { apiVersion: 'policy/v1', kind: 'Eviction', metadata, deleteOptions };
    await this.api.call('POST', `${this.#path('Pod', name)}/eviction`, { ...options, body });
  }

  /** Whether the cluster gives each pod a user and a group, and refuses any others. OpenShift does. */
  async assignsUserIds(signal?: AbortSignal): Promise<boolean> {
    // The list of groups, unlike the group itself, is there while OpenShift's own API server is down.
    const apis = await this.api.call<{ groups: { name: string }[] }>('GET', '/apis', { signal }).catch(absentOn(403));
    return apis?.groups.some(({ name }) => name === 'security.openshift.io') ?? false;
  }

  #path(kind: Kind, name?: string): string {
    return pathOf(kind, this.namespace, name);
  }
}
