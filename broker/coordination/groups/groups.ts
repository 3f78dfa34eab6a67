import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import { sleep } from '../../../util/clock.ts';
import type { classicMessages } from '../../../protocol/messages/kafka.ts';
import { hasCode, LogtopicError, messageOf } from '../../../protocol/errors.ts';
import type { GroupLagRow, groupMessages } from '../../../protocol/messages/group.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import type { Leadership, Partitions } from '../../partition/leadership.ts';
import type { System } from '../../system/system.ts';
import { Admin } from './admin.ts';
import { ClassicCoordinator } from './kafka/classic-coordinator.ts';
import { NativeCoordinator } from './native/coordinator.ts';
import type { Caller } from './native/coordinator.ts';
import { Journal } from '../replicated-map/journal.ts';
import type { GroupMemory } from '../replicated-map/journal.ts';

export type { Caller, GroupMemory };
export type GroupOperation = keyof typeof groupMessages | keyof typeof classicMessages;
export type GroupHandlers = {
  readonly [O in GroupOperation]: (request: Request<O>, caller: Caller) => Promise<Reply<O>>;
};

export interface Groups {
  readonly handlers: GroupHandlers;
  /** A connection has ended, so the members on it have left. */
  disconnected(connection: object, proxied?: boolean): void;
  /** Those that the group's members read or that it has offsets in. Empty unless this broker coordinates. */
  topicsOf(group: string): string[];
  /** Empty unless this broker coordinates. It never rejects. */
  lag(): Promise<GroupLagRow[]>;
  /** Call it before closing connections, so that their members keep their partitions under the next coordinator. */
  stop(): void;
}

interface GroupsOptions {
  system: Pick<System, 'clock' | 'logger'>;
  partitions: Partitions;
  memory?: GroupMemory | undefined;
}

interface Serving {
  readonly coordinator: NativeCoordinator;
  readonly classic: ClassicCoordinator;
  readonly admin: Admin;
}

/** One leadership of the offsets partition. */
interface Term {
  readonly leadership: Leadership;
  readonly end: AbortController;
  serving?: Serving;
  /** Why the last attempt to load failed. */
  failure?: unknown;
}

const PLACE = { topic: OFFSETS_TOPIC, partition: 0 };
const RELOAD_MS = 1_000;

/** Coordinates the broker set's groups whenever this broker leads the offsets partition. */
export function startGroups(options: GroupsOptions): Groups {
  const { partitions } = options;
  let term: Term | undefined;
  let stopped = false;

  const begin = (leadership: Leadership): void => {
    if (stopped || leadership.ended.aborted || term?.leadership === leadership) return;
    term?.end.abort();
    const started: Term = { leadership, end: new AbortController() };
    term = started;
    leadership.ended.addEventListener('abort', () => started.end.abort(), { once: true });
    void load(options, started);
  };

  const current = (): Serving | undefined => (term?.end.signal.aborted ? undefined : term?.serving);

  const serving = ({ cancellation }: Caller): Serving => {
    if (stopped) throw new LogtopicError('SHUTTING_DOWN', 'This broker is stopping; another will coordinate groups.');
    if (cancellation.cancelled) throw new LogtopicError('CLOSED', 'The request was cancelled.');
    const ready = current();
    if (ready) return ready;
    const leadership = offsetsLeadership(partitions);
    if (leadership.established) begin(leadership);
    const failure = term?.leadership === leadership ? term.failure : undefined;
    const state =
      failure === undefined ? 'is loading the groups.' : `cannot load the groups yet. ${messageOf(failure)}`;
    throw new LogtopicError('LEADER_NOT_READY', `The group coordinator ${state}`);
  };

  partitions.onEstablished((topic, partition, leadership) => {
    if (topic === PLACE.topic && partition === PLACE.partition) begin(leadership);
  });

  return {
    handlers: {
      groupHeartbeat: async (request, caller) => serving(caller).coordinator.heartbeat(request, caller),
      groupCommit: async (request, caller) => serving(caller).coordinator.commit(request, caller),
      groupLeave: async (request, caller) => serving(caller).coordinator.leave(request, caller),
      groupList: async (request, caller) => serving(caller).admin.list(request, caller),
      groupDescribe: async (request, caller) => serving(caller).admin.describe(request, caller),
      groupReset: async (request, caller) => serving(caller).admin.reset(request, caller),
      groupRemoveTopic: async (request, caller) => serving(caller).admin.removeTopic(request, caller),
      groupDelete: async (request, caller) => serving(caller).admin.delete(request, caller),
      classicJoin: async (request, caller) => serving(caller).classic.join(request, caller),
      classicSync: async (request, caller) => serving(caller).classic.sync(request, caller),
      classicHeartbeat: async (request, caller) => serving(caller).classic.heartbeat(request, caller),
      classicLeave: async (request, caller) => serving(caller).classic.leave(request, caller),
      classicCommit: async (request, caller) => serving(caller).classic.commit(request, caller),
      classicOffsets: async (request, caller) => serving(caller).admin.classicOffsets(request, caller),
      classicList: async (_request, caller) => serving(caller).admin.classicList(caller),
      classicDescribe: async (request, caller) => serving(caller).admin.classicDescribe(request, caller),
      groupLag: async ({ topic }, caller) => {
        const rows = await serving(caller).admin.lag();
        return { rows: topic === undefined ? rows : rows.filter((row) => row.topic === topic) };
      },
    },
    disconnected: (connection, proxied) => current()?.coordinator.disconnected(connection, proxied),
    topicsOf: (group) => current()?.coordinator.registry.groups.get(group)?.topics() ?? [],
    lag: () => current()?.admin.lag() ?? Promise.resolve([]),
    stop() {
      stopped = true;
      term?.end.abort();
    },
  };
}

function offsetsLeadership(partitions: Partitions): Leadership {
  try {
    return partitions.leadership(PLACE);
  } catch (cause) {
    // Every broker set has the topic, so a broker that lacks it has merely not heard yet.
    if (!hasCode(cause, 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION')) throw cause;
    throw new LogtopicError('NOT_LEADER', `This broker does not know of ${OFFSETS_TOPIC} yet.`, { cause });
  }
}

async function load({ system, partitions, memory }: GroupsOptions, term: Term): Promise<void> {
  const { leadership } = term;
  const { signal } = term.end;
  const { epoch } = leadership;
  while (!signal.aborted) {
    try {
      const startedAt = system.clock.elapsed();
      const journal = await Journal.open({ system, leadership, signal, memory });
      if (signal.aborted) return;
      const options = { system, partitions, journal, epoch };
      const coordinator = new NativeCoordinator(options);
      const classic = new ClassicCoordinator(options, coordinator.registry);
      term.serving = { coordinator, classic, admin: new Admin(options, coordinator) };
      signal.addEventListener('abort', () => coordinator.stop(), { once: true });
      signal.addEventListener('abort', () => classic.stop(), { once: true });
      const loadMs = Math.round(system.clock.elapsed() - startedAt);
      system.logger.info({ epoch, groups: coordinator.registry.groups.size, loadMs }, 'coordinating groups');
      return;
    } catch (error) {
      if (signal.aborted) return;
      if (messageOf(error) !== messageOf(term.failure)) {
        system.logger.warn({ epoch, error: messageOf(error) }, 'cannot load the groups; trying again');
      }
      term.failure = error;
      await sleep(system.clock, RELOAD_MS, signal).catch(() => undefined);
    }
  }
}
