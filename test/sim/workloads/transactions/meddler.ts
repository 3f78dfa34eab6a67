import { newCancellation } from '../../../../broker/service/session.ts';
import { OFFSETS_TOPIC } from '../../../../crds/partition.ts';
import type { Operation } from '../../../../protocol/messages/operations.ts';
import * as batch from '../../../../protocol/records/batch.ts';
import { sleep } from '../../../../util/clock.ts';
import { Notifier } from '../../../../util/notifier.ts';
import type { Cluster } from '../../cluster.ts';
import { nameOf } from './ledger.ts';
import type { TransactionLedger } from './ledger.ts';

/** Under version 1, nothing tells a late end or late offsets from the next transaction's. */
const REPEATED: Operation[] = [
  'produce',
  'marker',
  'transactionInit',
  'transactionAdd',
  'transactionEnd',
  'transactionJoin',
];
const DELAYED: Operation[] = [
  ...REPEATED,
  'transactionOffsets',
  'transactionEndInEpoch',
  'transactionDecided',
  'transactionHeld',
];

/** Holds up transactions' requests and answers, and serves some again much later, until what it gives is called. */
export function meddle(cluster: Cluster, ledger: TransactionLedger) {
  const random = cluster.random.fork();
  let chance = random.pick([0, 0.05, 0.2]);
  const delayMs = () => random.next() * random.pick([5, 40, cluster.timeoutMs, 4 * cluster.timeoutMs]);

  const nextBatch = new Map<string, Notifier>();
  cluster.watchers.request = ({ op, request, payload, clock }, serve) => {
    if (!DELAYED.includes(op)) return undefined;
    const {
      topic = OFFSETS_TOPIC,
      partition = 0,
      transactionalId,
    } = request as { topic?: string; partition?: number; transactionalId?: string };
    if (op === 'produce' && transactionalId === undefined) return undefined;
    const name = op === 'produce' || op === 'marker' ? nameOf({ topic, partition }) : `${OFFSETS_TOPIC}-0`;
    const copy = payload.slice();
    const repeat = () => {
      const session = cluster.brokers[cluster.status(name)?.leader ?? 0]!.service?.openSession();
      if (chance > 0) cluster.note('FAULT', `repeated ${op}`, request as object);
      if (chance > 0) void session?.call(op, request as never, copy.slice(), newCancellation()).catch(() => undefined);
    };
    const repeatMs =
      REPEATED.includes(op) && random.chance(op === 'transactionInit' ? chance / 2 : 2 * chance) && delayMs();
    // A second marker is told that it is wanted, and may hear that only once the next transaction has begun.
    if (op === 'marker' && random.chance(2 * chance)) cluster.clock.after(random.next(), repeat);

    const [beforeMs, afterMs] = [
      random.chance(chance / 2) && delayMs(),
      random.chance(op === 'transactionDecided' ? 2 * chance : chance) && delayMs(),
    ];
    // A client trusts the refusal of a commit that it sent only once, so no copy overtakes that one.
    if (repeatMs) cluster.clock.after(repeatMs + ((op === 'transactionEnd' && beforeMs) || 0), repeat);
    const serving = beforeMs ? sleep(clock, beforeMs).then(serve) : serve();
    return serving.then(async (outcome) => {
      const { reply } = outcome as { reply: { baseOffset: number } };
      if (op === 'produce') ledger.stored(name, batch.producerId(copy), reply.baseOffset);
      if (op === 'produce') nextBatch.get(name)?.notify();
      if (op === 'transactionDecided' && random.chance(2 * chance)) {
        nextBatch.set(nameOf({ topic, partition }), new Notifier());
        await nextBatch.get(nameOf({ topic, partition }))!.wait(undefined, { clock, ms: cluster.timeoutMs });
      }
      if (afterMs) await sleep(clock, afterMs);
      return outcome;
    });
  };
  return () => void (chance = 0);
}
