import { hasCode } from '../../../../protocol/errors.ts';
import type { Reply } from '../../../../protocol/messages/operations.ts';
import type { KafkaRequest } from '../codec/apis.ts';
import { Code, READ_ERRORS, translate } from '../codec/errors.ts';
import { READ_COMMITTED } from '../codec/record-apis.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';

type Leader = Reply<'leaderEpoch'>;
type Asked<A extends 'listOffsets' | 'offsetForLeaderEpoch'> = KafkaRequest<A>['topics'][number]['partitions'][number];

const LATEST = -1;
const EARLIEST = -2;
const LARGEST_TIMESTAMP = -3;
const LARGEST_TIMESTAMP_SINCE = 7;

/** A client that has missed a change of leader must learn of it, and check its position, before it reads on. */
export function fence(clientEpoch: number, leaderEpoch: number): number {
  if (clientEpoch < 0 || clientEpoch === leaderEpoch) return Code.NONE;
  return clientEpoch < leaderEpoch ? Code.FENCED_LEADER_EPOCH : Code.UNKNOWN_LEADER_EPOCH;
}

/**
 * Where the records of `epoch` and all before it end. A consumer that is past that takes its records for lost, so an
 * epoch that is forgotten, or that wrote nothing, ends where the next known one starts.
 */
function endOfEpoch({ history = [], highWatermark }: Leader, epoch: number): { epoch: number; endOffset: number } {
  return {
    epoch: history.findLast((entry) => entry.epoch <= epoch)?.epoch ?? epoch,
    endOffset: history.find((entry) => entry.epoch > epoch)?.startOffset ?? highWatermark,
  };
}

export const offsetHandlers: KafkaHandlers<'listOffsets' | 'offsetForLeaderEpoch'> = {
  listOffsets: async ({ topics, isolationLevel }, { version }, peer) => ({
    topics: await inTurn(topics, async ({ name, partitions }) => ({
      name,
      partitions: await inTurn(partitions, async (asked) => ({
        partition: asked.partition,
        ...(await listOffset(peer, name, asked, { version, uncommitted: isolationLevel !== READ_COMMITTED }).catch(
          (cause: unknown) => ({
            error: listError(cause, version),
          }),
        )),
      })),
    })),
  }),

  offsetForLeaderEpoch: async ({ topics }, _header, peer) => ({
    topics: await inTurn(topics, async ({ name, partitions }) => ({
      name,
      partitions: await inTurn(partitions, async (asked) => ({
        partition: asked.partition,
        ...(await epochEnd(peer, name, asked).catch((cause: unknown) => ({ error: translate(cause, READ_ERRORS) }))),
      })),
    })),
  }),
};

async function listOffset(
  peer: Peer,
  topic: string,
  { partition, currentEpoch, timestamp }: Asked<'listOffsets'>,
  { version, uncommitted }: { version: number; uncommitted: boolean },
): Promise<{ error?: number; offset?: number; timestamp?: number; epoch?: number | undefined }> {
  const largest = timestamp === LARGEST_TIMESTAMP && version >= LARGEST_TIMESTAMP_SINCE;
  if (timestamp < EARLIEST && !largest) return { error: Code.UNSUPPORTED_VERSION };
  const time = timestamp < 0 ? undefined : Math.min(timestamp, Number.MAX_SAFE_INTEGER);
  const {
    startOffset,
    endOffset: stableOffset,
    highWatermark = stableOffset,
  } = await peer.ask('offsets', { topic, partition });
  const endOffset = uncommitted ? highWatermark : stableOffset;
  const { found } =
    largest || time !== undefined ? await peer.ask('findTimestamp', { topic, partition, time, uncommitted }) : {};
  const leader = await peer.ask('leaderEpoch', { topic, partition, history: true });
  const error = fence(currentEpoch, leader.epoch);
  if (error !== Code.NONE) return { error };
  const position =
    timestamp === LATEST ? { offset: endOffset } : timestamp === EARLIEST ? { offset: startOffset } : found;
  if (!position) return {};
  return { ...position, epoch: leader.history?.findLast((entry) => entry.startOffset <= position.offset)?.epoch };
}

/** A new leader's end may be behind what consumers have read, so until it knows better it gives none. */
function listError(cause: unknown, version: number): number {
  if (!hasCode(cause, 'LEADER_NOT_READY')) return translate(cause, READ_ERRORS);
  return version >= 5 ? Code.OFFSET_NOT_AVAILABLE : Code.LEADER_NOT_AVAILABLE;
}

async function epochEnd(
  peer: Peer,
  topic: string,
  { partition, currentEpoch, epoch }: Asked<'offsetForLeaderEpoch'>,
): Promise<{ error?: number; epoch?: number; endOffset?: number }> {
  const leader = await peer.ask('leaderEpoch', { topic, partition, history: true });
  const error = fence(currentEpoch, leader.epoch);
  if (error !== Code.NONE) return { error };
  // The consumer has read from a later leader. Kafka's answer, "no such epoch", would make it reset its position.
  if (epoch > leader.epoch) return { error: Code.UNKNOWN_LEADER_EPOCH };
  return epoch < 0 ? {} : endOfEpoch(leader, epoch);
}
