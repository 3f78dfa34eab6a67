/**
 * Notes on each claim which topics its volume holds, and how long they keep their records. The notes last as long as
 * the records do: past the topic, its host and a broker that is down.
 */
import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import { deletedBy, withoutRetention } from '../../../crds/deletion.ts';
import { GROUP, topicNameProblem } from '../../../crds/names.ts';
import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import type { PartitionSettings, PartitionSpec } from '../../../crds/partition.ts';
import { annotationOf, isTerminating, nameOf, toTimestamp } from '../../../kube/fields.ts';
import type { Claim } from '../../../kube/kinds.ts';
import { MAX_PARTITIONS } from '../../../protocol/messages/fields.ts';
import { groupBy } from '../../../util/collections.ts';
import { brokerOf, EMPTIED, topicOf } from '../../names.ts';
import { logsIn } from '../../snapshot.ts';
import type { Snapshot } from '../../snapshot.ts';
import type { SetState } from '../context.ts';
import { isBeingDeleted, saidDelete } from '../partitions/partitions.ts';
import type { TopicPlan } from '../partitions/partitions.ts';
import { patchClaim } from '../steps.ts';
import type { Step } from '../steps.ts';

/** Followed by a topic's id. */
export const HOLDS = `topics.${GROUP}/`;
/** Set once the broker has said what it holds, and all of that is noted. */
export const COMPLETE = `${GROUP}/topics-noted`;
/** Kubernetes allows an object 256Ki of annotations. */
const MAX_NOTED_BYTES = 160 * 1024;

const noteSchema = z.object({
  topic: z.string().refine((name) => topicNameProblem(name) === undefined && name !== OFFSETS_TOPIC),
  host: z.string(),
  partitions: z.int().min(1).max(MAX_PARTITIONS),
  /** Absent if the records were found without a note. */
  keeps: z
    .object({
      cleanup: z.enum(['delete', 'compact', 'compact-and-delete']),
      retentionMs: z.int().min(0).optional(),
      retentionBytes: z.int().min(0).optional(),
    })
    .optional(),
  /** When the operator found the topic gone. No record is newer. */
  since: z.iso.datetime().optional(),
  /** The size of one replica of the topic at that time. */
  bytes: z.number().optional(),
  /** Once this is written, the topic cannot be brought back. */
  removing: z.literal(true).optional(),
});

export type StoredTopic = z.infer<typeof noteSchema> & { readonly topicId: string };

const parsed = new WeakMap<Claim, readonly StoredTopic[]>();

/** A note that cannot be read is no note, so its records are kept until someone removes them. */
export function notesOf(claim: Claim): readonly StoredTopic[] {
  const read = ([key, text]: [string, string]): StoredTopic[] => {
    try {
      return key.startsWith(HOLDS) ? [{ ...noteSchema.parse(JSON.parse(text)), topicId: key.slice(HOLDS.length) }] : [];
    } catch {
      return [];
    }
  };
  if (!parsed.has(claim)) parsed.set(claim, Object.entries(claim.metadata?.annotations ?? {}).flatMap(read));
  return parsed.get(claim)!;
}

/** Everything on the volume, or `undefined` if the notes may lack something. */
export function inventoryOf(claim: Claim): readonly StoredTopic[] | undefined {
  const keys = Object.keys(claim.metadata?.annotations ?? {});
  const readable = keys.filter((key) => key.startsWith(HOLDS)).length === notesOf(claim).length;
  return keys.includes(COMPLETE) && readable ? notesOf(claim) : undefined;
}

export function boundClaims({ objects }: Pick<Snapshot, 'objects'>): Claim[] {
  return [...objects.PersistentVolumeClaim.values()].filter((claim) => claim.spec?.volumeName && !isTerminating(claim));
}

/** By topic id. Where claims disagree, the note that keeps the records longest counts. */
export function notesOn(claims: readonly Claim[]): Map<string, StoredTopic> {
  const merge = (notes: StoredTopic[]): StoredTopic => {
    const longest = notes.reduce((best, one) => (keptMs(one) > keptMs(best) ? one : best));
    const times = notes.flatMap(({ since }) => since ?? []).sort();
    return {
      ...longest,
      partitions: Math.max(...notes.map(({ partitions }) => partitions)),
      since: times.at(-1),
      removing: notes.some(({ removing }) => removing) || undefined,
    };
  };
  const byId = groupBy(claims.flatMap(notesOf), ({ topicId }) => topicId);
  return new Map([...byId].map(([topicId, notes]) => [topicId, merge(notes)]));
}

export function keptMs({ keeps }: StoredTopic): number {
  return keeps?.cleanup === 'compact' ? Infinity : (keeps?.retentionMs ?? Infinity);
}

/** Whether a topic that was brought back waits only to go on with a retention that it already had. */
export function resumesRetention(
  noted: StoredTopic | undefined,
  inForce: PartitionSettings,
  wanted: PartitionSettings,
): boolean {
  if (!noted?.keeps || inForce.retentionMs !== undefined || inForce.retentionBytes !== undefined) return false;
  return deletedBy({ ...withoutRetention(wanted), ...noted.keeps }, wanted).length === 0;
}

export interface Seen extends SetState {
  readonly topics: ReadonlyMap<string, TopicPlan>;
}

interface Wanted {
  readonly stored: StoredTopic;
  /** Those that the topic is assigned to, whatever they have said. */
  readonly brokers: ReadonlySet<number>;
}

/** The earlier of the two clocks ends a wait and the later starts one, so one wrong clock deletes nothing early. */
export function clocksOf({ now, apiNow = now }: Snapshot): { earlier: number; later: number } {
  return { earlier: Math.min(now, apiNow), later: Math.max(now, apiNow) };
}

/** What every claim that holds a topic should say of it, by topic id. */
function wantedNotes(snapshot: Snapshot, seen: Seen, noted: ReadonlyMap<string, StoredTopic>): Map<string, Wanted> {
  const { hosting, partitions, topics } = seen;
  const host = hosting.host?.objectName ?? snapshot.set;
  const names = new Set(hosting.logTopics.map(({ object }) => topicOf(object)));
  const since = toTimestamp(clocksOf(snapshot).later + 1000);
  const wanted = new Map<string, Wanted>();
  const unassigned = (stored: StoredTopic): void => {
    // A topic of this name may be about to take the records back, or they are on their way out.
    const waits = names.has(stored.topic) || partitions.has(stored.topic);
    wanted.set(stored.topicId, {
      stored: waits ? stored : { ...stored, since: stored.since ?? since },
      brokers: new Set(),
    });
  };
  const assigned = (specs: PartitionSpec[], settings: PartitionSettings, more?: Partial<StoredTopic>): void => {
    const { topic, topicId, partitions: count } = specs.at(-1)!;
    const { cleanup, retentionMs, retentionBytes } = settings;
    wanted.set(topicId, {
      stored: { topic, topicId, host, partitions: count, keeps: { cleanup, retentionMs, retentionBytes }, ...more },
      brokers: new Set(specs.flatMap(({ replicas }) => replicas.map(({ broker }) => broker))),
    });
  };

  const found = [...snapshot.reports.values()].flatMap((report) => report.unassigned);
  for (const [topicId, logs] of groupBy(found, (log) => log.topicId)) {
    const count = logs.reduce((most, { partition }) => Math.max(most, partition + 1), 0);
    const { topic } = logs[0]!;
    if (topic !== OFFSETS_TOPIC) unassigned({ topic, topicId, host, partitions: count });
  }
  noted.forEach(unassigned);
  for (const [name, existing] of partitions) {
    if (name === OFFSETS_TOPIC || names.has(name)) continue;
    if (existing.some(isBeingDeleted) || existing.every((one) => saidDelete(snapshot, one))) continue;
    const specs = existing.map(({ spec }) => spec);
    const earlier = noted.get(specs[0]!.topicId);
    const { settings } = specs.reduce((a, b) =>
      (b.settings.retentionMs ?? Infinity) > (a.settings.retentionMs ?? Infinity) ? b : a,
    );
    assigned(specs, settings, {
      since: earlier?.since ?? since,
      bytes: earlier?.bytes ?? seen.brokers.sizeOf(existing),
    });
  }
  for (const { topic } of hosting.logTopics) {
    const plan = topic && topics.get(topic.name);
    const first = plan?.specs[0];
    if (!topic || !first) continue;
    // Its records go with it, and a note for each would make every creation rewrite the claims.
    if (topic.creation !== undefined) {
      wanted.delete(first.topicId);
      continue;
    }
    const resumes = resumesRetention(noted.get(first.topicId), first.settings, topic.settings);
    assigned(plan.specs, resumes ? topic.settings : first.settings);
  }
  return wanted;
}

export interface InventorySteps {
  /** About deleted topics. They must succeed before any LogPartition is made or removed. */
  readonly first: Step[];
  /** These need hold nothing up. */
  readonly last: Step[];
}

/** `doomed` are the ids of the deleted topics whose records are now to go. */
export function planInventory(snapshot: Snapshot, seen: Seen, doomed: ReadonlySet<string>): InventorySteps {
  const claims = boundClaims(snapshot);
  const wanted = [...wantedNotes(snapshot, seen, notesOn(claims)).values()];
  const steps: InventorySteps = { first: [], last: [] };
  for (const claim of claims) {
    const broker = brokerOf(nameOf(claim));
    const report = snapshot.reports.get(broker);
    const had = new Map(notesOf(claim).map((stored) => [stored.topicId, stored]));
    const unheard = annotationOf(claim, EMPTIED) === undefined ? [...had.values()] : [];
    const held = new Set((report ? logsIn(report) : unheard).map(({ topicId }) => topicId));
    const own = wanted
      .filter(({ stored, brokers }) => brokers.has(broker) || held.has(stored.topicId))
      .map(({ stored }): StoredTopic =>
        stored.since && doomed.has(stored.topicId) ? { ...stored, removing: true } : stored,
      );

    const annotations: Record<string, string | null> = Object.fromEntries(
      [...had.keys()].map((id) => [HOLDS + id, null]),
    );
    let [room, urgent] = [MAX_NOTED_BYTES, false];
    for (const { topicId, ...note } of own) {
      const [key, text] = [HOLDS + topicId, JSON.stringify(note)];
      if ((room -= key.length + text.length) < 0 && !had.has(topicId)) continue;
      const same = isDeepStrictEqual({ ...JSON.parse(text), topicId }, had.get(topicId));
      if (same) delete annotations[key];
      else annotations[key] = text;
      urgent ||= !same && (note.since ?? had.get(topicId)?.since) !== undefined;
    }
    const wasComplete = annotationOf(claim, COMPLETE) !== undefined;
    const complete = room >= 0 && (wasComplete || report !== undefined);
    if (complete !== wasComplete) annotations[COMPLETE] = complete ? 'true' : null;
    if (Object.keys(annotations).length === 0) continue;
    // By version, so that of two operators only one can either bring a topic back or start to remove it.
    (urgent ? steps.first : steps.last).push(patchClaim(claim, { annotations }));
  }
  return steps;
}
