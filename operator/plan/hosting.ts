/** Decides which LogTopics a broker set serves, and why it refuses the others. */
import { resolveTopic } from '../../crds/resolve.ts';
import type { ResolvedTopic, TopicSpec } from '../../crds/resolve.ts';
import { annotationOf, isTerminating } from '../../kube/fields.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { HOST, PAUSED } from '../names.ts';
import type { Snapshot } from '../snapshot.ts';
import type { HostedTopic, Hosting } from './context.ts';
import { limitGuests } from './partitions/guest-limit.ts';
import { referenceTo } from './steps.ts';
import { POD_SPEC_FIELDS } from './workload/pod-template.ts';

function resolve(name: string, spec: TopicSpec): ResolvedTopic {
  const unknown = Object.keys(spec.brokers?.podTemplate?.spec ?? {}).find((key) => !POD_SPEC_FIELDS.includes(key));
  if (unknown !== undefined) {
    const message = `spec.brokers.podTemplate.spec.${unknown} cannot be set. These can: ${POD_SPEC_FIELDS.join(', ')}.`;
    throw new LogtopicError('INVALID_CONFIG', message);
  }
  return resolveTopic(name, spec);
}

function judge(object: LogTopic): Pick<HostedTopic, 'topic' | 'held'> {
  try {
    const topic = resolve(object.metadata.name, object.spec);
    if (annotationOf(object, PAUSED) !== 'true') return { topic, held: undefined };
    const message = `Nothing is changed until the annotation ${PAUSED} is removed.`;
    return { topic, held: { reason: 'Paused', message } };
  } catch (error) {
    return { topic: undefined, held: { reason: 'InvalidSpec', message: messageOf(error) } };
  }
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
  const hostTopic = hostObject && { object: hostObject, ...judge(hostObject), owner: true };
  const host = hostTopic?.topic ?? rememberedHost(snapshot);
  const served = new Set([...snapshot.objects.LogPartition.values()].map(({ spec }) => spec.topic));

  const admit = (object: LogTopic): HostedTopic => {
    const { name } = object.metadata;
    const { hostedBy = '', replicas = 3 } = object.spec;
    const refuse = (reason: string, message: string): HostedTopic => ({
      object,
      topic: undefined,
      held: { reason, message },
      owner: served.has(name),
    });
    if (hostedBy === name) return refuse('InvalidSpec', 'spec.hostedBy: a topic cannot host itself.');
    if (!hostObject && !(host && served.has(name))) {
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
    if (count !== undefined && count < replicas) {
      const message = `${hostedBy} has ${count} brokers, too few for ${replicas} replicas. Lower replicas here, or raise brokers.count there.`;
      return refuse('TooFewBrokers', message);
    }
    const { topic, held } = judge(object);
    // Timing and throttling belong to the brokers.
    const { failoverTimeoutMs, moveBytesPerSecond } = host.settings;
    const timed = topic && { ...topic, settings: { ...topic.settings, failoverTimeoutMs, moveBytesPerSecond } };
    return { object, topic: timed, held, owner: topic !== undefined || served.has(name) };
  };

  const admitted = objects.filter((object) => object.spec.hostedBy !== undefined).map(admit);
  const guests = limitGuests(host, admitted, [...snapshot.objects.LogPartition.values()]);
  const logTopics = hostTopic ? [hostTopic, ...guests] : guests;
  const owners = logTopics.filter(({ owner }) => owner).map(({ object }) => object);
  return {
    logTopics,
    owners,
    host,
    hostObject,
    guests: guests.flatMap(({ topic, sizedAs }) => sizedAs ?? topic ?? []),
    identity: { namespace, set, owners: owners.map((one) => referenceTo('LogTopic', one)) },
    living: new Set([...owners, snapshot.objects.StatefulSet.get(set)].flatMap((one) => one?.metadata?.uid ?? [])),
  };
}
