import { LogtopicError, messageOf, toLogtopicError } from '../../protocol/errors.ts';
import type { GroupLagRow } from '../../protocol/group-messages.ts';
import type { Operation, Reply, Request } from '../../protocol/operations.ts';
import { startGroups } from '../groups/groups.ts';
import type { GroupOperation, Groups } from '../groups/groups.ts';
import { Replicas } from '../replication/replicas.ts';
import type { ReplicasOptions } from '../replication/replicas.ts';
import { partitionName } from '../store/store.ts';
import type { Call, Handlers } from './handlers.ts';
import { metadata } from './metadata.ts';
import type { MetadataOptions } from './metadata.ts';
import { peerHandlers } from './peer-handlers.ts';
import { recordHandlers } from './record-handlers.ts';
import type { Outcome, Session } from './session.ts';

export type ServiceOptions = ReplicasOptions & MetadataOptions;

/** Everything a broker does, behind whichever listeners are put in front of it. */
export interface Service {
  /** Whether every copy assigned to this broker is in sync. */
  readonly ready: boolean;
  /** Whether every partition led here takes writes, and every one has a leader. */
  readonly writable: boolean;
  /** The brokers of the set, this one included. */
  readonly brokers: readonly number[];
  openSession(): Session;
  /** From memory, unlike the `inspect` operation, which also lists the disk. */
  replicas(): Reply<'inspect'>['replicas'];
  groupLag(): Promise<GroupLagRow[]>;
  /** Hands over leadership and leaves the in-sync sets. Listeners must stay open until it resolves. */
  retire(): Promise<void>;
  /** Closes every log, but not the directory. */
  stop(): Promise<void>;
}

export function startService(options: ServiceOptions): Service {
  const { broker, system, meter } = options;
  const replicas = new Replicas(options);
  const groups = startGroups({ system, partitions: replicas });
  const handlers: Handlers<Operation> = {
    ping: () => ({ reply: {} }),
    metadata: async (request) => ({ reply: await metadata(replicas, system.clock, options, request) }),
    inspect: async (request) => ({ reply: await inspect(replicas, options, request) }),
    ...recordHandlers(replicas, system.clock, meter),
    ...peerHandlers(replicas, broker),
    ...groupHandlers(groups),
  };
  let stopped = false;

  const handle = async <O extends Operation>(op: O, request: Request<O>, call: Call): Promise<Outcome<O>> => {
    try {
      if (stopped) throw new LogtopicError('SHUTTING_DOWN', `Broker ${broker} is stopping. Try another.`);
      return await handlers[op](request, call);
    } catch (cause) {
      const error = toLogtopicError(cause);
      if (error.code === 'INTERNAL') {
        system.logger.error({ op, error: cause instanceof Error ? cause.stack : messageOf(cause) }, 'request failed');
      }
      meter.refused(op, error.code);
      throw error;
    }
  };

  return {
    get ready() {
      return replicas.ready;
    },
    get writable() {
      return replicas.ready && replicas.hosted().every(({ replica }) => replica?.writable);
    },
    get brokers() {
      return replicas.brokers;
    },
    openSession() {
      const connection = {};
      return {
        call: (op, request, payload, cancellation) => handle(op, request, { payload, cancellation, connection }),
        close: () => groups.disconnected(connection),
      };
    },
    replicas: () => replicas.hosted().map((hosted) => hosted.report()),
    groupLag: () => groups.lag(),
    async retire() {
      await replicas.retire();
      groups.stop();
    },
    async stop() {
      stopped = true;
      groups.stop();
      await replicas.stop();
    },
  };
}

function groupHandlers({ handlers }: Groups): Handlers<GroupOperation> {
  const wrapped = Object.entries(handlers).map(([op, handler]) => [
    op,
    async (request: never, call: Call) => ({ reply: await handler(request, call) }),
  ]);
  return Object.fromEntries(wrapped) as Handlers<GroupOperation>;
}

async function inspect(
  replicas: Replicas,
  { broker, directory }: ServiceOptions,
  { topic }: Request<'inspect'>,
): Promise<Reply<'inspect'>> {
  const wanted = (log: { topic: string }): boolean => topic === undefined || log.topic === topic;
  const key = (log: { topic: string; partition: number; topicId: string }): string =>
    `${partitionName(log.topic, log.partition)} ${log.topicId}`;
  const onDisk = await directory.list();
  const reports = replicas.hosted().map((hosted) => hosted.report());
  const hosted = new Set(reports.map(key));
  return {
    broker,
    ready: replicas.ready,
    disk: { totalBytes: directory.space.totalBytes, freeBytes: directory.space.freeBytes },
    replicas: reports.filter(wanted),
    unassigned: onDisk.filter((log) => wanted(log) && !hosted.has(key(log))),
  };
}
