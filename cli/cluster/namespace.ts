/** One namespace, through the user's kubeconfig. This is slow to load, so import it only when needed. */
import type { V1Secret } from '@kubernetes/client-node';
import { SET_LABEL } from '../../crds/names.ts';
import { KubeApi, statusOf } from '../../kube/api.ts';
import type { ApiAccess } from '../../kube/api.ts';
import { choose } from '../../kube/kubeconfig/choose.ts';
import { loadKubeconfig } from '../../kube/kubeconfig/files.ts';
import { signIn } from '../../kube/kubeconfig/sign-in.ts';
import { setNameOf } from '../../operator/names.ts';
import { nameOf, pathOf } from '../../operator/objects.ts';
import type { Kind, LogTopic, Objects } from '../../operator/objects.ts';
import { listOf } from '../../operator/plan/steps.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { ClusterFlags } from '../flags/cluster.ts';

export function setOf({ metadata, spec }: LogTopic): string {
  return setNameOf(spec.hostedBy ?? metadata.name);
}

/** For `catch`: gives `undefined` if the API server answered with one of these statuses. */
export function absentOn(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!statuses.includes(statusOf(error) ?? 0)) throw error;
  };
}

export class Kube {
  readonly access: ApiAccess;
  readonly api: KubeApi;
  readonly namespace: string;

  constructor(access: ApiAccess, namespace: string) {
    this.access = access;
    this.api = new KubeApi(access);
    this.namespace = namespace;
  }

  /** With `set`, only that broker set's. */
  async list<K extends Kind>(kind: K, set?: string): Promise<Objects[K][]> {
    const query = set === undefined ? '' : `?labelSelector=${encodeURIComponent(`${SET_LABEL}=${set}`)}`;
    return (await this.api.call<{ items: Objects[K][] }>('GET', pathOf(kind, this.namespace) + query)).items;
  }

  async topics(): Promise<LogTopic[]> {
    const topics = await this.list('LogTopic').catch(absentOn(404));
    if (topics) return topics;
    const message = `The cluster at ${this.access.server} has no LogTopic resource. Check the context, or install the logtopic chart.`;
    throw new LogtopicError('INVALID_CONFIG', message);
  }

  /** The topic, or without a name one that stands for the namespace's only broker set. */
  async findTopic(name: string | undefined): Promise<LogTopic> {
    const path = name && pathOf('LogTopic', this.namespace, encodeURIComponent(name));
    const named = path ? await this.api.call<LogTopic>('GET', path).catch(absentOn(404)) : undefined;
    if (named) return named;
    const topics = await this.topics();
    if (name !== undefined || topics.length === 0) throw this.noSuchTopic(name, topics);
    const sets = [...new Set(topics.map(setOf))];
    if (sets.length === 1) return topics.find(({ spec }) => spec.hostedBy === undefined) ?? topics[0]!;
    const message = `Namespace ${this.namespace} has ${sets.length} broker sets. Add --set with one of its topics: ${listOf(topics.map(nameOf))}.`;
    throw new LogtopicError('INVALID_ARGUMENT', message);
  }

  noSuchTopic(name: string | undefined, topics: readonly LogTopic[]): LogtopicError {
    const hint = topics.length > 0 ? `It has: ${listOf(topics.map(nameOf))}.` : 'See: kubectl get logtopics -A';
    const which = name === undefined ? '' : ` ${JSON.stringify(name)}`;
    return new LogtopicError('UNKNOWN_TOPIC', `There is no LogTopic${which} in namespace ${this.namespace}. ${hint}`);
  }

  /** Its entries as text, or `undefined` if it is not there or may not be read. */
  async secret(name: string): Promise<Record<string, string> | undefined> {
    const path = `/api/v1/namespaces/${this.namespace}/secrets/${encodeURIComponent(name)}`;
    const secret = await this.api.call<V1Secret>('GET', path).catch(absentOn(403, 404));
    const entries = Object.entries(secret?.data ?? {});
    return secret && Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]));
  }

  close(): void {
    this.api.close();
  }
}

export function openCluster(flags: ClusterFlags): Kube {
  const choice = choose(loadKubeconfig(flags.kubeconfig, process.env), flags, process.env);
  const chosen = choice.namespace;
  if (!/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(chosen)) {
    const message = `${JSON.stringify(chosen)} cannot name a namespace. Use lower-case letters, digits and "-".`;
    throw new LogtopicError('INVALID_ARGUMENT', message);
  }
  return new Kube(signIn(choice, process.env), chosen);
}
