import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import type { classicMessages, consumerMessages, kafkaTransactionMessages } from '../../../protocol/messages/kafka.ts';
import type { GroupLagRow, groupMessages } from '../../../protocol/messages/group.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import { MapLoader } from '../replicated-map/loader.ts';
import type { MapMemory as GroupMemory } from '../replicated-map/replicated-map.ts';
import { TransactionCoordinator } from '../transactions/coordinator.ts';
import { Admin } from './admin.ts';
import type { Caller, GroupContext } from './context.ts';
import { ClassicCoordinator } from './kafka/classic-coordinator.ts';
import { describeGroup, listGroups } from './kafka/classic-views.ts';
import { ConsumerCoordinator } from './kafka/consumer-coordinator.ts';
import { describeConsumers } from './kafka/consumer-views.ts';
import { NativeCoordinator } from './native/native-coordinator.ts';
import { offsetsIn, requireRestored, restoreOffsets } from './offsets/archived.ts';
import { UnstablePositions } from './offsets/unstable.ts';
import type { GroupMap, GroupSchema } from './records.ts';
import { Registry } from './registry.ts';
import { Timers } from './timers.ts';

export type { GroupMemory };
export type GroupOperation =
  | keyof (typeof groupMessages & typeof classicMessages & typeof consumerMessages & typeof kafkaTransactionMessages)
  | `group${'Offsets' | 'Restore'}`
  | `transaction${'Init' | 'End' | 'List' | 'Abort' | 'Join' | 'Decided' | 'Held'}`;
export type GroupHandlers = {
  readonly [O in GroupOperation]: (request: Request<O>, caller: Caller) => Promise<Reply<O>>;
};

export interface Groups {
  readonly handlers: GroupHandlers;
  /** A connection has ended, so the members on it have left. */
  disconnected(connection: object, proxied?: boolean): void;
  /** Those that the group's members read or that it has offsets in. Empty unless this broker coordinates. */
  topicsOf(group: string): string[];
  /** Those of the id's open transaction, and of its last. Empty unless this broker coordinates. */
  topicsIn(transactionalId: string): string[];
  /** Empty unless this broker coordinates. It never rejects. */
  lag(): Promise<GroupLagRow[]>;
  /** Call it before closing connections, so that their members keep their partitions under the next coordinator. */
  stop(): void;
}

type GroupsOptions = Pick<GroupContext, 'system' | 'meter' | 'partitions'> & { memory?: GroupMemory | undefined };

interface Coordinator {
  readonly map: GroupMap;
  readonly registry: Registry;
  readonly native: NativeCoordinator;
  readonly classic: ClassicCoordinator;
  readonly consumer: ConsumerCoordinator;
  readonly admin: Admin;
  readonly transactions: TransactionCoordinator;
}

/** Coordinates the broker set's groups and transactions whenever this broker leads the offsets partition. */
export function startGroups(options: GroupsOptions): Groups {
  const loader = new MapLoader<GroupSchema, Coordinator>({
    ...options,
    topic: OFFSETS_TOPIC,
    contents: 'group offsets',
    build: (map, startedAt) => coordinate(options, map, startedAt),
  });
  const serve =
    <Q, R>(handle: (coordinator: Coordinator, request: Q, caller: Caller) => Promise<R>) =>
    async (request: Q, caller: Caller): Promise<R> =>
      handle(loader.require(caller.cancellation), request, caller);
  const joining = <Q extends { readonly topics?: readonly string[] | undefined }, R>(
    handle: (coordinator: Coordinator, request: Q, caller: Caller) => Promise<R>,
  ): ReturnType<typeof serve<Q, R>> =>
    serve((on, request, caller) => {
      requireRestored(options.partitions, request.topics);
      return handle(on, request, caller);
    });
  /** For a request that is decided at once: its outcome is held back until the map confirms it. */
  const decide = <Q, R>(decision: (coordinator: Coordinator, request: Q) => R): ReturnType<typeof serve<Q, R>> =>
    serve((on, request, { cancellation }) => on.map.decide(cancellation, () => decision(on, request)));

  return {
    handlers: {
      groupHeartbeat: joining(({ native }, ...call) => native.heartbeat(...call)),
      groupCommit: decide(({ native }, request) => native.commit(request)),
      groupLeave: decide(({ native }, request) => native.leave(request)),
      groupList: decide(({ admin }, request) => admin.list(request)),
      groupDescribe: serve(({ admin }, ...call) => admin.describe(...call)),
      groupReset: serve(({ admin }, ...call) => admin.reset(...call)),
      groupRemoveTopic: decide(({ admin }, request) => admin.removeTopic(request)),
      groupDelete: decide(({ admin }, request) => admin.delete(request)),
      groupLag: serve(async ({ admin }, { topic }) => ({ rows: await admin.lag(topic) })),
      groupOffsets: decide(({ registry }, request) => offsetsIn(registry, request)),
      groupRestore: decide(({ map, registry }, request) => restoreOffsets(map, registry, request)),
      classicJoin: joining(({ classic }, ...call) => classic.join(...call)),
      classicSync: serve(({ classic }, ...call) => classic.sync(...call)),
      classicHeartbeat: serve(({ classic }, ...call) => classic.heartbeat(...call)),
      classicLeave: decide(({ classic, consumer }, request) => consumer.dismiss(request) ?? classic.leave(request)),
      classicCommit: serve(({ classic }, ...call) => classic.commit(...call)),
      classicOffsets: decide(({ admin }, { group }) => admin.classicOffsets(group)),
      classicDeleteOffsets: decide(({ admin }, request) => admin.deleteOffsets(request)),
      classicList: decide(({ registry }) => listGroups(registry.groups.values())),
      classicDescribe: decide(({ registry }, { group }) => describeGroup(registry.require(group))),
      consumerHeartbeat: joining(({ consumer }, ...call) => consumer.heartbeat(...call)),
      consumerDescribe: decide(({ registry }, { group }) => describeConsumers(registry.require(group))),
      transactionInit: serve(({ transactions }, ...call) => transactions.init(...call)),
      transactionAdd: serve(({ transactions }, ...call) => transactions.add(...call)),
      transactionJoin: serve(({ transactions }, ...call) => transactions.join(...call)),
      transactionOffsets: serve(({ transactions }, ...call) => transactions.addOffsets(...call)),
      transactionEnd: serve(({ transactions }, ...call) => transactions.end(...call)),
      transactionEndInEpoch: serve(({ transactions }, ...call) => transactions.end(...call, false)),
      transactionAbort: serve(({ transactions }, ...call) => transactions.abort(...call)),
      transactionList: decide(({ transactions }, request) => transactions.list(request)),
      transactionDecided: decide(({ transactions }, request) => transactions.isDelivering(request)),
      transactionHeld: decide(({ transactions }, request) => transactions.held(request)),
    },
    disconnected: (connection, proxied) => loader.current?.native.disconnected(connection, proxied),
    topicsOf: (group) => loader.current?.registry.groups.get(group)?.topics() ?? [],
    topicsIn: (id) => loader.current?.transactions.topicsIn(id) ?? [],
    lag: async () => loader.current?.admin.lag() ?? [],
    stop: () => loader.stop(),
  };
}

function coordinate({ system, meter, partitions }: GroupsOptions, map: GroupMap, startedAt: number): Coordinator {
  const { epoch, openedAt, ended } = map;
  let generations = 0;
  // A restarted leader may resume its epoch. Base 36 keeps the three within the wire's 32 characters.
  const nextGeneration = (): string => [epoch, openedAt, ++generations].map((part) => part.toString(36)).join('.');
  const [timers, unstable] = [new Timers(system.clock, ended), new UnstablePositions()];
  const context = { system, meter, partitions, map, timers, unstable, nextGeneration };
  const registry = new Registry(context);
  const native = new NativeCoordinator(context, registry);
  const classic = new ClassicCoordinator(context, registry);
  const consumer = new ConsumerCoordinator(context, registry, native);
  const transactions = new TransactionCoordinator(context, registry, classic);
  const loadMs = Math.round(system.clock.elapsed() - startedAt);
  system.logger.info({ epoch, groups: registry.groups.size, loadMs }, 'coordinating groups');
  return { map, registry, native, classic, consumer, transactions, admin: new Admin(context, registry) };
}
