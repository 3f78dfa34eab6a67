import { Progress } from '../../../../broker/replication/rules/progress.ts';
import type { LeaderView, Liveness } from '../../../../broker/replication/rules/progress.ts';
import type { Request } from '../../../../protocol/messages/operations.ts';
import type { SurveyAnswer } from '../../../../protocol/messages/peer.ts';
import { statusOf } from '../../../support/partitions.ts';

export const historyOf = (...pairs: [number, number][]) =>
  pairs.map(([epoch, startOffset]) => ({ epoch, startOffset }));

/** By default, from an incarnation that no status of `statusOf` names. */
export function answerOf(broker: number, fields: Partial<SurveyAnswer> = {}): SurveyAnswer {
  const offsets = { startOffset: 0, endOffset: 10, highWatermark: 0 };
  const flags = { blank: false, lossy: false, damaged: false, seesLeader: false };
  return { broker, incarnation: 'b', promisedEpoch: 1, matchedEpoch: 1, ...offsets, ...flags, ...fields };
}

export type Fetch = Partial<Request<'replicate'>>;

export interface Situation {
  readonly view?: Partial<LeaderView>;
  /** By broker, how each follower's fetch at time 0 differs from one that confirms everything. `null` is no fetch. */
  readonly fetches?: Record<number, Fetch | null>;
  readonly peer?: Partial<Liveness>;
}

/** Broker 0 leads brokers 1 and 2 in an open epoch that began at offset 5. It has synced up to 10, and committed 5. */
export function leading({ view: own, fetches, peer }: Situation = {}) {
  const view: LeaderView = {
    ...{
      now: 0,
      status: statusOf(),
      proposed: undefined,
      resumed: undefined,
      open: true,
      sync: true,
      timeoutMs: 2_000,
    },
    ...{ epochStart: 5, writtenOffset: 10, confirmedOffset: 10, highWatermark: 5 },
    peers: { get: () => ({ heardAt: -Infinity, refusedAt: undefined, ...peer }) },
    ...own,
  };
  const progress = new Progress(0);
  const ask = (from: number, now: number, fields: Fetch = {}) => {
    const { offset = 10 } = fields;
    const request = {
      ...{ topic: 'orders', topicId: 'id', partition: 0, epoch: 1, from, incarnation: 'a', revision: 1, maxBytes: 1 },
      ...{
        matched: true,
        joinable: true,
        damaged: false,
        offset,
        syncedOffset: offset,
        cleanedOffset: 0,
        highWatermark: 0,
      },
    };
    progress.asked({ ...request, ...fields }, { ...view, now });
  };
  for (const [from, fields] of Object.entries<Fetch | null>({ 1: {}, 2: {}, ...fetches }))
    if (fields) ask(Number(from), 0, fields);
  return { view, progress, ask };
}
