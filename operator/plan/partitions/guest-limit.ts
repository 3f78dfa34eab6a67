/** Keeps a host's guests within its `storage.guestLimit`. */
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import { guestDiskBytes } from '../../../crds/sizing.ts';
import { formatSize, parseSize } from '../../../crds/units.ts';
import { conditionOf } from '../../../kube/fields.ts';
import type { LogPartition } from '../../../kube/kinds.ts';
import type { HostedTopic } from '../context.ts';
import { stayingBrokers } from './moves.ts';

const EXCEEDED = 'GuestLimitExceeded';

/** Whether the operator has already taken on the spec as it is now. */
function wasAccepted({ object: { metadata, status } }: HostedTopic): boolean {
  const progress = conditionOf(status, 'Progressing');
  const current = progress?.observedGeneration === metadata.generation;
  return status?.topicId !== undefined && current && progress?.reason !== EXCEEDED;
}

/** A guest that is held goes on running as it was, and adds nothing to the sizing but its replicas. */
function standIn(topic: ResolvedTopic, existing: readonly LogPartition[]): ResolvedTopic {
  const { settings, replicas } = existing[0]!.spec;
  return {
    ...topic,
    partitions: existing.length,
    replicas: Math.max(1, stayingBrokers(replicas).length),
    settings: { ...settings, segmentBytes: 0 },
    traffic: { ...topic.traffic, writeRate: 0 },
    kept: { bytes: 0, sum: 'nothing while over storage.guestLimit' },
  };
}

/** Those that were accepted come first, so a guest that is new or edited never displaces another. */
export function limitGuests(
  host: ResolvedTopic | undefined,
  guests: readonly HostedTopic[],
  partitions: readonly LogPartition[],
): readonly HostedTopic[] {
  const limit = host?.spec.storage?.guestLimit;
  if (!host || limit === undefined) return guests;
  const asks = guests
    .flatMap((hosted) => (hosted.topic ? [{ hosted, bytes: guestDiskBytes(host, hosted.topic) }] : []))
    .sort((a, b) => Number(wasAccepted(b.hosted)) - Number(wasAccepted(a.hosted)) || a.bytes - b.bytes);
  let left = parseSize(limit);
  const over = new Map<HostedTopic, number>();
  for (const { hosted, bytes } of asks) {
    if (bytes > left) over.set(hosted, bytes);
    else left -= bytes;
  }
  return guests.map((hosted) => {
    const { object, topic } = hosted;
    const bytes = over.get(hosted);
    if (!topic || bytes === undefined) return hosted;
    const existing = partitions.filter(({ spec }) => spec.topic === topic.name);
    const served = existing.length > 0;
    const message =
      `It needs ${formatSize(bytes)} of each volume (it keeps ${topic.kept.sum}), and storage.guestLimit of ${host.objectName} ` +
      `(${limit}) leaves ${formatSize(left)}.${served ? ' It runs on as it was.' : ''} ` +
      'Lower traffic.writeRate or retention here, or raise the limit there.';
    const held = { reason: EXCEEDED, message };
    return served
      ? { ...hosted, held, sizedAs: standIn(topic, existing) }
      : { object, topic: undefined, held, owner: false, served: false };
  });
}
