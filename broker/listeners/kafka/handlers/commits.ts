import { kafkaListenerMessages, MAX_COMMIT_METADATA_LENGTH } from '../../../../protocol/messages/kafka.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import { matches } from '../../../../protocol/messages/shape.ts';
import type { KafkaRequest, KafkaResponse } from '../codec/apis.ts';
import { Code, GROUP_ERRORS, translate, type Translation } from '../codec/errors.ts';
import { codeOf } from './membership.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';

type Commit = Request<'classicCommit'>['offsets'][number];
type Found = Commit | { partition: number; error: number };
type Fetched = Pick<KafkaResponse<'offsetFetch'>, 'topics' | 'error'>;

const DELETIONS = {
  deleted: Code.NONE,
  unknown: Code.UNKNOWN_TOPIC_OR_PARTITION,
  subscribed: Code.GROUP_SUBSCRIBED_TO_TOPIC,
};

export const commitHandlers: KafkaHandlers<'offsetCommit' | 'offsetFetch' | 'offsetDelete'> = {
  offsetCommit: (request, { version }, peer) =>
    commitOffsets(request, GROUP_ERRORS, async (commit) => {
      const { fault, unknown } = await peer.ask('classicCommit', commit);
      return { fault: fault === 'GROUP_ID_NOT_FOUND' && version < 9 ? 'ILLEGAL_GENERATION' : fault, unknown };
    }),

  async offsetFetch(request, { version }, peer) {
    if (version < 8) return fetchOffsets(peer, request, version);
    const distinct = new Map(request.groups.map((each) => [each.group, each]));
    const answer = async (each: (typeof request.groups)[number]): Promise<Fetched & { group: string }> => ({
      group: each.group,
      ...(await fetchOffsets(peer, { ...request, ...each }, version)),
    });
    return { groups: await inTurn([...distinct.values()], answer) };
  },

  async offsetDelete({ group, topics }, _header, peer) {
    const sent: { topic: string; partition: number; error: number }[] = [];
    const answers = topics.map(({ name, partitions }) => ({
      name,
      partitions: partitions.map((partition) => {
        const answer = { topic: name, partition, error: refusalOf({ topic: name, partition, offset: 0 }) };
        if (answer.error === Code.NONE) sent.push(answer);
        return answer;
      }),
    }));
    try {
      const { outcomes } = await peer.ask('classicDeleteOffsets', { group, partitions: sent });
      outcomes.forEach((outcome, index) => (sent[index]!.error = DELETIONS[outcome]));
      return { topics: answers };
    } catch (cause) {
      return { error: translate(cause, GROUP_ERRORS) };
    }
  },
};

export async function commitOffsets(
  { group, member, instance, generation, topics }: Omit<KafkaRequest<'offsetCommit'>, 'retentionMs'>,
  errors: Translation,
  ask: (commit: Request<'classicCommit'>) => Promise<Reply<'classicCommit'>>,
): Promise<KafkaResponse<'offsetCommit'>> {
  const offsets: Commit[] = [];
  const sent: { error: number }[] = [];
  const answers = topics.map(({ name, partitions }) => ({
    name,
    partitions: partitions.map(({ partition, offset, epoch, metadata }) => {
      const extras = { epoch: epoch < 0 ? undefined : epoch, metadata: metadata || undefined };
      const commit = { topic: name, partition, offset, ...extras };
      const answer = { partition, error: refusalOf(commit) };
      if (answer.error === Code.NONE) sent[offsets.push(commit) - 1] = answer;
      return answer;
    }),
  }));
  try {
    const { fault, unknown } = await ask({ group, member, instance: instance ?? undefined, generation, offsets });
    for (const answer of sent) answer.error = codeOf(fault);
    for (const index of unknown) sent[index]!.error = Code.UNKNOWN_TOPIC_OR_PARTITION;
  } catch (cause) {
    const onTopic = cause instanceof LogtopicError && cause.code === 'FORBIDDEN' ? cause.details.topic : undefined;
    const error = translate(cause, { ...errors, TOO_LARGE: Code.INVALID_COMMIT_OFFSET_SIZE });
    sent.forEach(
      (answer, index) => (answer.error = offsets[index]!.topic === onTopic ? Code.TOPIC_AUTHORIZATION_FAILED : error),
    );
  }
  return { topics: answers };
}

/** One bad partition must not fail the others. */
function refusalOf(commit: Commit): number {
  if ((commit.metadata?.length ?? 0) > MAX_COMMIT_METADATA_LENGTH) return Code.OFFSET_METADATA_TOO_LARGE;
  if (!Number.isSafeInteger(commit.offset)) return Code.OFFSET_OUT_OF_RANGE;
  return matches(kafkaListenerMessages.leaderEpoch.request, commit) ? Code.NONE : Code.UNKNOWN_TOPIC_OR_PARTITION;
}

async function fetchOffsets(
  peer: Peer,
  { group, topics, requireStable }: KafkaRequest<'offsetFetch'>,
  version: number,
): Promise<Fetched> {
  const byTopic = new Map<string, Map<number, Found>>();
  let error: number = Code.NONE;
  try {
    const { offsets, unstable } = await peer.ask('classicOffsets', { group });
    const waiting = requireStable ? unstable.map((at) => ({ ...at, error: Code.UNSTABLE_OFFSET_COMMIT })) : [];
    for (const commit of [...offsets, ...waiting]) {
      byTopic.set(commit.topic, (byTopic.get(commit.topic) ?? new Map<number, Found>()).set(commit.partition, commit));
    }
  } catch (cause) {
    error = translate(cause, GROUP_ERRORS);
    // The first version has no place for an error but the partitions.
    if (version >= 2) return { error };
  }
  const wanted = topics ?? [...byTopic].map(([name, commits]) => ({ name, partitions: [...commits.keys()] }));
  const answered = new Set<Found>();
  return {
    topics: wanted.map(({ name, partitions }) => ({
      name,
      partitions: partitions.flatMap((partition): Found[] => {
        const commit = byTopic.get(name)?.get(partition);
        if (!commit) return [{ partition, error }];
        // Each is answered once, or a small request could ask for a huge reply.
        return answered.size < answered.add(commit).size ? [commit] : [];
      }),
    })),
  };
}
