/** What `kafka-transactions.sh` asks. */
import { hasCode } from '../../../../protocol/errors.ts';
import type { KafkaResponse } from '../codec/apis.ts';
import { Code, READ_ERRORS, TRANSACTION_ERRORS, translate } from '../codec/errors.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';

/** The last two are Kafka's own, which nothing here is ever in. */
const STATES = [
  'Empty',
  'Ongoing',
  'PrepareCommit',
  'PrepareAbort',
  'CompleteCommit',
  'CompleteAbort',
  'PrepareEpochFence',
  'Dead',
];
const MAX_PATTERN_LENGTH = 1_000;

type Described = NonNullable<KafkaResponse<'describeTransactions'>['transactions']>[number];

export const transactionAdminHandlers: KafkaHandlers<'describeTransactions' | 'listTransactions' | 'writeTxnMarkers'> =
  {
    describeTransactions: async ({ ids }, _header, peer) => ({
      transactions: await inTurn([...new Set(ids)], async (id): Promise<Described> => {
        try {
          const [found] = (await peer.ask('transactionList', { ids: [id] })).transactions;
          return found
            ? { ...found, startedAt: found.startedAt ?? -1 }
            : { id, error: Code.TRANSACTIONAL_ID_NOT_FOUND };
        } catch (cause) {
          return { id, error: translate(cause, TRANSACTION_ERRORS) };
        }
      }),
    }),

    async listTransactions({ states, producerIds, durationMs, pattern }, _header, peer) {
      const unknownStates = [...new Set(states)].filter((state) => !STATES.includes(state));
      const fits = await matcherOf(pattern);
      if (!fits) return { error: Code.INVALID_REGULAR_EXPRESSION };
      const [wantedStates, wantedIds] = [new Set(states), new Set(producerIds)];
      try {
        const transactions = (await peer.ask('transactionList', {})).transactions.filter(
          ({ id, state, producerId, startedAt = -1 }) =>
            (wantedStates.size === 0 || wantedStates.has(state)) &&
            (wantedIds.size === 0 || wantedIds.has(producerId)) &&
            (durationMs < 0 || Date.now() - startedAt > durationMs) &&
            fits(id),
        );
        return { unknownStates, transactions };
      } catch (cause) {
        // Tools ask every broker for those that it coordinates.
        return hasCode(cause, 'NOT_LEADER') ? { unknownStates } : { error: translate(cause, TRANSACTION_ERRORS) };
      }
    },

    writeTxnMarkers: async ({ markers }, _header, peer) => ({
      markers: await inTurn(markers, async ({ producerId, commit, topics }) => ({
        producerId,
        topics: await inTurn(topics, async ({ name, partitions }) => ({
          name,
          partitions: await inTurn(partitions, async (partition) => ({
            partition,
            error: commit ? Code.CLUSTER_AUTHORIZATION_FAILED : await abort(peer, name, partition, producerId),
          })),
        })),
      })),
    }),
  };

/** No caller writes a marker. The transaction is aborted as a whole, so that it cannot be torn. */
async function abort(peer: Peer, topic: string, partition: number, producerId: string): Promise<number> {
  try {
    const { outcome } = await peer.ask('releasePartition', { topic, partition, producerId });
    return outcome === 'decided' ? Code.CONCURRENT_TRANSACTIONS : Code.NONE;
  } catch (cause) {
    return translate(cause, { ...READ_ERRORS, FORBIDDEN: Code.CLUSTER_AUTHORIZATION_FAILED });
  }
}

/** Gives `undefined` for a bad pattern. As in Kafka, it has RE2's syntax, whose time to match nothing can blow up. */
async function matcherOf(pattern: string | null): Promise<((id: string) => boolean) | undefined> {
  if (!pattern) return () => true;
  if (pattern.length > MAX_PATTERN_LENGTH) return undefined;
  const { RE2JS } = await import('re2js');
  try {
    const compiled = RE2JS.compile(pattern);
    return (id) => compiled.matches(id);
  } catch {
    return undefined;
  }
}
