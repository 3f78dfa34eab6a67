/** The LogTopics of one namespace, through the user's kubeconfig. This is slow to load, so import it only when needed. */
import { absentOn, KubeApi } from '../../kube/api.ts';
import { KubeClient } from '../../kube/client.ts';
import { entriesOf, nameOf } from '../../kube/fields.ts';
import type { Entries } from '../../kube/fields.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import { choose } from '../../kube/kubeconfig/choose.ts';
import { loadKubeconfig } from '../../kube/kubeconfig/files.ts';
import { signIn } from '../../kube/kubeconfig/sign-in.ts';
import { setOf, topicOf } from '../../operator/names.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { listOf } from '../../util/collections.ts';
import type { ClusterFlags } from '../flags/cluster.ts';
import { usageError } from '../terminal/messages.ts';

export class Namespace extends KubeClient {
  async topics(): Promise<LogTopic[]> {
    const topics = await this.list('LogTopic').catch(absentOn(404));
    if (topics) return topics;
    const message = `The cluster at ${this.api.access.server} has no LogTopic resource. Check the context, or install the logtopic chart.`;
    throw new LogtopicError('INVALID_CONFIG', message);
  }

  /** The LogTopic of that name or with that `topicName`, or without a name one that stands for the namespace's only broker set. */
  async findTopic(name: string | undefined): Promise<LogTopic> {
    const named = name ? await this.find('LogTopic', name) : undefined;
    if (named) return named;
    const topics = await this.topics();
    const [only, another] = topics.filter((topic) => topicOf(topic) === name);
    if (only && !another) return only;
    if (another)
      throw usageError(`Several broker sets have a topic ${JSON.stringify(name)}. Add --set with the host of one.`);
    if (name !== undefined || topics.length === 0) throw this.noSuchTopic(name, topics);
    const sets = [...new Set(topics.map(setOf))];
    if (sets.length === 1) return topics.find(({ spec }) => spec.hostedBy === undefined) ?? topics[0]!;
    const message = `Namespace ${this.namespace} has ${sets.length} broker sets. Add --set with one of its topics: ${listOf(topics.map(nameOf))}.`;
    throw usageError(message);
  }

  noSuchTopic(name: string | undefined, topics: readonly LogTopic[]): LogtopicError {
    const hint = topics.length > 0 ? `It has: ${listOf(topics.map(nameOf))}.` : 'See: kubectl get logtopics -A';
    const which = name === undefined ? '' : ` ${JSON.stringify(name)}`;
    return new LogtopicError('UNKNOWN_TOPIC', `There is no LogTopic${which} in namespace ${this.namespace}. ${hint}`);
  }

  /** `undefined` if it is not there or may not be read. */
  async secret(name: string): Promise<Entries | undefined> {
    const secret = await this.find('Secret', name).catch(absentOn(403));
    return secret && entriesOf(secret);
  }
}

export async function withNamespace<T>(flags: ClusterFlags, work: (kube: Namespace) => Promise<T>): Promise<T> {
  const choice = choose(loadKubeconfig(flags.kubeconfig, process.env), flags, process.env);
  if (!/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(choice.namespace)) {
    const message = `${JSON.stringify(choice.namespace)} cannot name a namespace. Use lower-case letters, digits and "-".`;
    throw usageError(message);
  }
  const api = new KubeApi(signIn(choice, process.env));
  return work(new Namespace(api, choice.namespace)).finally(() => api.close());
}
