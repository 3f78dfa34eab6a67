/** Decides which LogTopics a broker set serves, and why it refuses the others. */
import { asCreated } from '../../crds/created/allowance.ts';
import type { PartitionSpec } from '../../crds/partition.ts';
import { asGuest, capReplicas, resolveTopic } from '../../crds/resolve.ts';
import type { ResolvedTopic, TopicSpec } from '../../crds/resolve.ts';
import { creationPolicyFor } from '../../crds/sizing.ts';
import { annotationOf, isTerminating, nameOf, timeOf } from '../../kube/fields.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { groupBy } from '../../util/collections.ts';
import { CREATION, HOST, isCreated, PAUSED, topicOf } from '../names.ts';
import type { Snapshot } from '../snapshot.ts';
import type { HostedTopic, Hosting } from './context.ts';
import { limitGuests } from './partitions/guest-limit.ts';
import { referenceTo } from './steps.ts';
import type { Note } from './steps.ts';
import { POD_SPEC_FIELDS } from './workload/pod-template.ts';

function resolve(name: string, spec: TopicSpec): ResolvedTopic {
  const unknown = Object.keys(spec.brokers?.podTemplate?.spec ?? {}).find((key) => !POD_SPEC_FIELDS.includes(key));
  if (unknown !== undefined) {
    const message = `spec.brokers.podTemplate.spec.${unknown} cannot be set. These can: ${POD_SPEC_FIELDS.join(', ')}.`;
    throw new LogtopicError('INVALID_CONFIG', message);
  }
  return resolveTopic(name, spec);
}

type Judgement = Pick<HostedTopic, 'topic' | 'held'>;

/** A set may have thousands of topics, and few change between two passes. */
const judgements = new WeakMap<LogTopic, Judgement>();

function judge(object: LogTopic): Judgement {
  if (!judgements.has(object)) judgements.set(object, judgeAfresh(object));
  return judgements.get(object)!;
}

function judgeAfresh(object: LogTopic): Judgement {
  try {
    const topic = resolve(object.metadata.name, object.spec);
    if (annotationOf(object, PAUSED) !== 'true') return { topic, held: undefined };
    const message = `Nothing is changed until the annotation ${PAUSED} is removed.`;
    return { topic, held: { reason: 'Paused', message } };
  } catch (error) {
    return { topic: undefined, held: { reason: 'InvalidSpec', message: messageOf(error) } };
  }
}

/** A topic's name and its LogTopic's, as partitions and LogTopics both give them. */
export function claimOf({ topic, logTopic = topic }: Pick<PartitionSpec, 'topic' | 'logTopic'>): string {
  return `${logTopic}/${topic}`;
}

export const claimBy = (object: LogTopic): string => claimOf({ topic: topicOf(object), logTopic: nameOf(object) });

/** By each LogTopic that has lost its topic's name, why. The owner of the partitions wins, then the host, then the oldest. */
function rivalries(objects: readonly LogTopic[], claimed: ReadonlySet<string>): Map<LogTopic, Note> {
  const rank = (one: LogTopic): number => (claimed.has(claimBy(one)) ? 0 : one.spec.hostedBy === undefined ? 1 : 2);
  const age = (one: LogTopic): number => timeOf(one.metadata.creationTimestamp) ?? Number.MAX_VALUE;
  const losses = [...groupBy(objects, topicOf)].flatMap(([topic, rivals]) => {
    const [winner, ...losers] = rivals.toSorted((a, b) => rank(a) - rank(b) || age(a) - age(b));
    const message = `LogTopic ${nameOf(winner!)} has the topic ${topic} on these brokers. Delete one of the two.`;
    return losers.map((loser) => [loser, { reason: 'TopicNameTaken', message }] as const);
  });
  return new Map(losses);
}

function rememberedHost({ objects, set }: Pick<Snapshot, 'objects' | 'set'>): ResolvedTopic | undefined {
  try {
    const { name, spec } = JSON.parse(annotationOf(objects.StatefulSet.get(set), HOST) ?? '') as ResolvedTopic;
    return resolve(name, spec);
  } catch {
    return undefined;
  }
}

export function hostingOf(snapshot: Pick<Snapshot, 'objects' | 'namespace' | 'set' | 'hostsHost'>): Hosting {
  const { namespace, set } = snapshot;
  const objects = [...snapshot.objects.LogTopic.values()]
    .filter((object) => !isTerminating(object))
    .sort((a, b) => (a.metadata.name < b.metadata.name ? -1 : 1));
  const hostObject = objects.find((object) => object.spec.hostedBy === undefined);
  const claimed = new Set([...snapshot.objects.LogPartition.values()].map(({ spec }) => claimOf(spec)));
  const lost = rivalries(objects, claimed);
  const hostTopic = hostObject && {
    object: hostObject,
    ...judge(hostObject),
    ...(lost.has(hostObject) && { held: lost.get(hostObject) }),
    owner: true,
    served: !lost.has(hostObject),
  };
  const host = hostTopic?.topic ?? rememberedHost(snapshot);

  const admit = (object: LogTopic): HostedTopic => {
    const { name } = object.metadata;
    const { hostedBy = '', replicas = 3 } = object.spec;
    const running = claimed.has(claimBy(object));
    const standing = (served: boolean): Pick<HostedTopic, 'object' | 'owner' | 'served'> => ({
      object,
      owner: served && !isCreated(object),
      served,
    });
    const refuse = (reason: string, message: string): HostedTopic => ({
      ...standing(running),
      topic: undefined,
      held: { reason, message },
    });
    if (lost.has(object)) return { ...standing(false), topic: undefined, held: lost.get(object) };
    if (hostedBy === name) return refuse('InvalidSpec', 'spec.hostedBy: a topic cannot host itself.');
    if (!hostObject && !(host && running)) {
      const { hostsHost } = snapshot;
      return hostsHost === undefined
        ? refuse('HostNotFound', `There is no LogTopic ${hostedBy} in this namespace. Create it, and this one follows.`)
        : refuse(
            'HostIsGuest',
            `${hostedBy} has no brokers: ${hostsHost} hosts it. Make this topic again with hostedBy: ${hostsHost}.`,
          );
    }
    if (!host)
      return refuse('HostInvalid', `The spec of ${hostedBy} is not valid. See: kubectl describe logtopic ${hostedBy}`);
    const count = host.spec.brokers?.count;
    if (count !== undefined && count < replicas && !isCreated(object)) {
      const message = `${hostedBy} has ${count} brokers, too few for ${replicas} replicas. Lower replicas here, or raise brokers.count there.`;
      return refuse('TooFewBrokers', message);
    }
    const { topic: own, held } = judge(object);
    const topic = own && asGuest(own, [host]);
    // Timing and throttling belong to the brokers.
    const { failoverTimeoutMs, moveBytesPerSecond } = host.settings;
    const timed = topic && { ...topic, settings: { ...topic.settings, failoverTimeoutMs, moveBytesPerSecond } };
    return { ...standing(topic !== undefined || running), topic: timed, held };
  };

  const admitted = objects.filter((object) => object.spec.hostedBy !== undefined).map(admit);
  const declared = admitted.filter(({ object }) => !isCreated(object));
  const limited = limitGuests(host, declared, [...snapshot.objects.LogPartition.values()]);
  const guests = limited.flatMap(({ topic, sizedAs }) => sizedAs ?? topic ?? []);
  const policy = host && creationPolicyFor(host, guests, namespace);
  const created = admitted
    .filter(({ object }) => isCreated(object))
    .map(({ topic, ...hosted }) => {
      const creation = annotationOf(hosted.object, CREATION)?.slice(0, 64) ?? hosted.object.metadata.uid;
      return { ...hosted, topic: topic && asCreated(capReplicas(topic, policy!.brokers), creation, policy!) };
    });
  const logTopics = [...(hostTopic ? [hostTopic] : []), ...limited, ...created];
  const owners = logTopics.filter(({ owner }) => owner).map(({ object }) => object);
  return {
    logTopics,
    owners,
    served: logTopics.filter(({ served }) => served).map(({ object }) => object),
    host,
    hostObject,
    guests,
    creation: host?.spec.createdTopics && policy,
    identity: { namespace, set, owners: owners.map((one) => referenceTo('LogTopic', one)) },
    living: new Set([...owners, snapshot.objects.StatefulSet.get(set)].flatMap((one) => one?.metadata?.uid ?? [])),
  };
}
