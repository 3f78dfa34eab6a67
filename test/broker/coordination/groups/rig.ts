import type { Caller } from '../../../../broker/coordination/groups/context.ts';
import { startGroups } from '../../../../broker/coordination/groups/groups.ts';
import type { GroupHandlers } from '../../../../broker/coordination/groups/groups.ts';
import type { Leadership, Partitions } from '../../../../broker/partition/leadership.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';
import type { GroupGrant } from '../../../../protocol/messages/group.ts';
import { operations } from '../../../../protocol/messages/operations.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import { check } from '../../../../protocol/messages/shape.ts';
import type { Shape } from '../../../../protocol/messages/shape.ts';
import { noMeter } from '../../../support/meter.ts';
import { Random } from '../../../support/random.ts';
import { MemoryLog, turn } from '../memory-log.ts';

export { turn };

/** Coordinators that take turns over one offsets log. */
export class Rig extends MemoryLog {
  readonly topics = new Map<string, { id: string; partitions: number }>([['orders', { id: 'id-1', partitions: 4 }]]);
  settings: object = { cleanup: 'delete', retentionMs: 3_600_000 };
  /** Every partition holds these offsets, one record a second up to the moment the rig was made. */
  range = { startOffset: 10, endOffset: 100 };
  unreachable = new Set<number>();
  readonly markers: Request<'marker'>[] = [];
  lacking = { old: [] as number[], unheard: [] as number[] };
  readonly #madeAt = this.clock.now();

  async takeOver({ unaware = false } = {}) {
    const leadership = this.elect({ unaware });
    let established!: Parameters<Partitions['onEstablished']>[0];
    const partitions = { ...this.#partitions(leadership), onEstablished: (listener) => (established = listener) };
    const groups = startGroups({
      system: { ...this.system, random: new Random(this.clock.elapsed()).next },
      meter: noMeter,
      partitions,
    });
    established('__consumer_offsets', 0, leadership);
    await turn();

    async function call<O extends keyof GroupHandlers>(
      op: O,
      request: Request<O>,
      connection = {},
      mayRead?: Caller['mayRead'],
    ) {
      check(operations[op].request as Shape<unknown>, request, op);
      const reply = await groups.handlers[op](request, { connection, cancellation: { cancelled: false }, mayRead });
      return check(operations[op].reply as Shape<unknown>, JSON.parse(JSON.stringify(reply)), op) as Reply<O>;
    }
    const offsets = async (group = 'billing') =>
      (await call('groupDescribe', { group })).partitions.map(({ offset }) => offset);
    return { groups, call, offsets };
  }

  #partitions(leadership: Leadership) {
    const timeOf = (offset: number) => this.#madeAt - (this.range.endOffset - offset) * 1000;
    const stored = new WeakMap<object, object[]>();
    return {
      topic: (topic: string) => {
        const shape = this.topics.get(topic);
        if (shape && !stored.has(shape)) {
          const spec = { topic, topicId: shape.id, settings: this.settings };
          stored.set(
            shape,
            Array.from({ length: shape.partitions }, (_, partition) => ({ spec: { ...spec, partition } })),
          );
        }
        return shape && stored.get(shape);
      },
      topics: () => [...this.topics.keys()],
      mark: (marker: Request<'marker'>) => Promise.resolve(this.markers.push(marker)),
      withoutTransactions: () => this.lacking,
      leadership: () => {
        if (leadership.ended.aborted) throw new LogtopicError('NOT_LEADER', 'Another broker leads.');
        return leadership;
      },
      offsets: ({ partition, time, offset: from }: Request<'offsets'>) => {
        if (from !== undefined) {
          const age = { waitedMs: this.clock.now() - timeOf(from), aheadMs: 0 };
          return Promise.resolve({ ...this.range, found: { offset: from }, age });
        }
        if (this.unreachable.has(partition)) return new Promise(() => {});
        const offset = this.range.endOffset + Math.ceil(((time ?? Infinity) - this.#madeAt) / 1000);
        return Promise.resolve({ ...this.range, found: offset < this.range.endOffset ? { offset } : undefined });
      },
    } as unknown as Partitions;
  }
}

export type Broker = Awaited<ReturnType<Rig['takeOver']>>;

/** Speaks the protocol by hand, one request at a time. */
export class Member {
  broker: Broker;
  connection = {};
  grants: readonly GroupGrant[] = [];
  sequence = 0;
  readonly id: string;
  readonly #options: Partial<Request<'groupHeartbeat'>>;
  #known: string | undefined;

  constructor(broker: Broker, id: string, options: Partial<Request<'groupHeartbeat'>> = {}) {
    this.broker = broker;
    this.id = id;
    this.#options = options;
  }

  get reading() {
    return this.grants.filter(({ revoking }) => !revoking).map(({ partition }) => partition);
  }

  /** Waits for news, as a real member does. */
  async poll(waitMs = 3_000) {
    const defaults = { group: 'billing', topics: ['orders'], start: { kind: 'earliest' }, sessionTimeoutMs: 10_000 };
    const request = { ...defaults, member: this.id, known: this.#known, waitMs, ...this.#options };
    const reply = await this.broker.call('groupHeartbeat', request as Request<'groupHeartbeat'>, this.connection);
    this.#known = reply.generation;
    this.grants = reply.grants ?? this.grants;
    return this;
  }

  /** Takes any news there is now. A poll that finds none is left waiting. */
  async beat() {
    await Promise.race([this.poll(), turn()]);
    return this;
  }

  async commit(grants: readonly GroupGrant[], offset: number, release = false) {
    const offsets = grants.map((grant) => ({ ...grant, offset, release }));
    const request = { group: this.#options.group ?? 'billing', member: this.id, sequence: ++this.sequence, offsets };
    return (await this.broker.call('groupCommit', request, this.connection)).fenced;
  }

  release(offset: number) {
    const revoking = this.grants.filter((grant) => grant.revoking);
    return this.commit(revoking, offset, true);
  }

  async disconnect() {
    this.broker.groups.disconnected(this.connection);
    await turn();
  }
}
