import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import type { Clock } from '../../protocol/clock.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { Replicas } from '../replication/replicas.ts';
import type { Meter } from '../system/meter.ts';
import type { Handlers } from './handlers.ts';

function refuseOffsetsTopic({ topic }: { topic: string }): void {
  if (topic !== OFFSETS_TOPIC) return;
  throw new LogtopicError('FORBIDDEN', `Only brokers write to ${OFFSETS_TOPIC}. Commit through a group instead.`);
}

/** Writing and reading a partition's records. */
export function recordHandlers(
  replicas: Replicas,
  clock: Clock,
  meter: Meter,
): Handlers<'produce' | 'restore' | 'fetch' | 'offsets' | 'recover'> {
  return {
    async produce(request, { payload }) {
      refuseOffsetsTopic(request);
      const startedAt = clock.elapsed();
      const { baseOffset, endOffset, appendTime } = await replicas.leadership(request).produce(payload, request.acks);
      meter.produced(request.topic, endOffset - baseOffset, payload.length, (clock.elapsed() - startedAt) / 1000);
      return { reply: { baseOffset, appendTime } };
    },

    async restore(request, { payload }) {
      refuseOffsetsTopic(request);
      return { reply: { endOffset: await replicas.leadership(request).restore(request, payload) } };
    },

    async fetch(request, { cancellation }) {
      const leader = replicas.leadership(request);
      const read = await leader.fetch(request, cancellation);
      const { startOffset, highWatermark } = leader;
      return { reply: { startOffset, highWatermark, sparse: read?.sparse || undefined }, payload: read?.slice };
    },

    offsets: async (request) => ({ reply: await replicas.ownOffsets(request) }),
    recover: async (request) => ({ reply: await replicas.recover(request) }),
  };
}
