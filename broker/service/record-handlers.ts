import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import type { Clock } from '../../util/clock.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import type { Appended, AppendOptions } from '../log/log.ts';
import type { ScanAsker, ScanScheduler } from '../log/scan/scan-scheduler.ts';
import type { Leader } from '../replication/roles/leader.ts';
import type { Replicas } from '../replication/replicas.ts';
import { scanRestored } from '../partition/restore.ts';
import type { Meter } from '../system/meter.ts';
import type { Call, Handlers } from './handlers.ts';
import { WriteOrder } from './write-order.ts';

const FIRST_EPOCH = 1;
const CONFLICT_WAIT_MS = 5_000;

function refuseOffsetsTopic({ topic }: { topic: string }): void {
  if (topic !== OFFSETS_TOPIC) return;
  throw new LogtopicError('FORBIDDEN', `Only brokers write to ${OFFSETS_TOPIC}. Commit through a group instead.`);
}

/** Clients take turns at being scanned for: by identity where there are tokens, and else by connection. */
function askerOf({ pass, connection, cancellation }: Call, quota: 'reads' | 'writes'): ScanAsker {
  return { client: pass?.account[quota] ?? connection, cancellation };
}

/** The end that a conflict names must be committed, or a failover could still take it back. */
async function confirmConflict(error: unknown, leader: Leader, { cancellation }: Call): Promise<never> {
  if (!hasCode(error, 'OFFSET_CONFLICT')) throw error;
  const endOffset = Number(error.details.endOffset);
  if (leader.highWatermark < endOffset) {
    await leader.fetch({ offset: endOffset - 1, maxBytes: 0, waitMs: CONFLICT_WAIT_MS }, cancellation);
  }
  if (leader.highWatermark >= endOffset) throw error;
  throw new LogtopicError('LEADER_NOT_READY', 'The last records are not committed yet. Try again shortly.');
}

/** Writing and reading a partition's records. */
export function recordHandlers(
  replicas: Replicas,
  scans: ScanScheduler,
  clock: Clock,
  meter: Meter,
): Handlers<'produce' | 'produceAt' | 'restore' | 'fetch' | 'offsets' | 'recover'> {
  const order = new WriteOrder();
  const produce = async (
    request: Pick<Request<'produceAt'>, 'topic' | 'topicId' | 'partition' | 'epoch'>,
    call: Call,
    append: (leader: Leader, scanned: AppendOptions['scanned']) => Promise<Appended>,
  ): Promise<{ reply: Reply<'produce'> }> => {
    const { payload } = call;
    refuseOffsetsTopic(request);
    const startedAt = clock.elapsed();
    const { baseOffset, endOffset, appendTime } = await order.run(
      call,
      () => {
        // A broker that does not lead need not look at the batch.
        replicas.leadership(request);
        return scans.run({ kind: 'produced', bytes: payload }, askerOf(call, 'writes'));
      },
      (scanned) => append(replicas.leadership(request), scanned),
    );
    meter.produced(request.topic, endOffset - baseOffset, payload.length, (clock.elapsed() - startedAt) / 1000);
    return { reply: { baseOffset, appendTime } };
  };
  return {
    produce: (request, call) =>
      produce(request, call, (leader, scanned) => {
        const { acks, sentAgoMs, resume } = request;
        // Where there has been another leader, an earlier batch may still be on its way to that one.
        const resumes = resume === 'repeated' || (resume === 'first' && leader.epoch <= FIRST_EPOCH);
        return leader.produce(call.payload, acks, { scanned, sentAgoMs, resumes });
      }),

    produceAt: (request, call) =>
      produce(request, call, (leader, scanned) =>
        leader
          .produce(call.payload, 'all', { scanned, sentAgoMs: request.sentAgoMs, expectOffset: request.offset })
          .catch((error: unknown) => confirmConflict(error, leader, call)),
      ),

    async restore(request, call) {
      refuseOffsetsTopic(request);
      const endOffset = await order.run(
        call,
        () => scanRestored(call.payload, scans, askerOf(call, 'writes')),
        (scanned) => replicas.leadership(request).restore(request, call.payload, scanned),
      );
      return { reply: { endOffset } };
    },

    async fetch(request, { cancellation }) {
      const leader = replicas.leadership(request);
      const read = await leader.fetch(request, cancellation);
      const { startOffset, highWatermark } = leader;
      return {
        reply: { startOffset, highWatermark, sparse: read?.sparse || undefined, thinned: read?.thinned || undefined },
        payload: read?.slice,
      };
    },

    offsets: async (request, call) => ({ reply: await replicas.ownOffsets(request, askerOf(call, 'reads')) }),
    recover: async (request) => ({ reply: await replicas.recover(request) }),
  };
}
