import type { Authority } from '../../access/authority.ts';
import { noToken } from '../../access/refusals.ts';
import { OPERATOR } from '../../access/rights.ts';
import { RIGHTS } from '../../crds/access.ts';
import { LogtopicError, messageOf, toLogtopicError } from '../../protocol/errors.ts';
import type { GroupLagRow } from '../../protocol/messages/group.ts';
import type { Operation, Reply, Request } from '../../protocol/messages/operations.ts';
import { startGroups } from '../coordination/groups/groups.ts';
import type { GroupMemory, GroupOperation, Groups } from '../coordination/groups/groups.ts';
import { Replicas } from '../replication/replicas.ts';
import type { ReplicasOptions } from '../replication/replicas.ts';
import { partitionName } from '../store/store.ts';
import { kafkaHandlers } from './kafka-handlers.ts';
import { Gate } from './gate.ts';
import type { Pass } from './gate.ts';
import type { Call, Handlers } from './handlers.ts';
import { metadata } from './metadata.ts';
import type { MetadataOptions } from './metadata.ts';
import { peerHandlers } from './peer-handlers.ts';
import { recordHandlers } from './record-handlers.ts';
import type { Identity, Outcome, Session, SessionOptions } from './session.ts';

export interface ServiceOptions extends ReplicasOptions, MetadataOptions {
  /** Without one, anyone may do anything. */
  readonly authority?: Authority | undefined;
  readonly groupMemory?: GroupMemory | undefined;
  readonly operatorAsked?: ((nextWithinMs: number, topics: () => string[]) => void) | undefined;
}

/** Everything a broker does, behind whichever listeners are put in front of it. */
export interface Service {
  /** Whether every copy assigned to this broker is in sync. */
  readonly ready: boolean;
  /** Whether every partition led here takes writes, and every one has a leader. */
  readonly writable: boolean;
  /** The brokers of the set, this one included. */
  readonly brokers: readonly number[];
  /** Whether callers need a token. */
  readonly guarded: boolean;
  /** Gives `undefined` unless `guarded`. Rejects with the reason, which is fit to show to the caller. */
  authenticate(token: string | undefined): Promise<Identity | undefined>;
  /** Throws if the identity is missing or no longer holds, and OVERLOADED if it has its quota of connections. */
  openSession(identity?: Identity, options?: SessionOptions): Session;
  /** Throws unless the identity may fetch the topic's records. For a reader that is given what another has fetched. */
  requireRead(identity: Identity | undefined, topic: string): void;
  /**
   * One stored batch without its compression, and with its old CRC. Large ones are inflated beside the event loop, and
   * the work counts against the identity's quota of reads. Rejects with OVERLOADED if too many wait.
   */
  inflate(batch: Uint8Array, identity?: Identity): Promise<Uint8Array>;
  /** From memory, unlike the `inspect` operation, which also lists the disk. */
  replicas(): Reply<'inspect'>['replicas'];
  groupLag(): Promise<GroupLagRow[]>;
  /** Hands over leadership and leaves the in-sync sets. Listeners must stay open until it resolves. */
  retire(): Promise<void>;
  /** Closes every log, but not the directory. */
  stop(): Promise<void>;
}

export function startService(options: ServiceOptions): Service {
  const { broker, system, meter, authority } = options;
  const replicas = new Replicas(options);
  const groups = startGroups({ system, partitions: replicas, memory: options.groupMemory });
  const topicsOf = (group: string): string[] => groups.topicsOf(group).filter((topic) => replicas.topic(topic));
  const gate = authority && new Gate({ authority, clock: system.clock, topicsOf });
  const handlers: Handlers<Operation> = {
    ping: () => ({ reply: {} }),
    whoami: (_request, { pass }) => ({ reply: whoami(pass) }),
    metadata: async (request, { pass }) => ({ reply: await metadata(replicas, system.clock, options, request, pass) }),
    async inspect(request, { pass }) {
      if (request.nextWithinMs !== undefined && (!pass || pass.identity.name === OPERATOR))
        options.operatorAsked?.(request.nextWithinMs, () => replicas.topics());
      return { reply: await inspect(replicas, options, request) };
    },
    ...recordHandlers(replicas, options.directory.scans, system.clock, meter),
    ...peerHandlers(replicas, broker),
    ...kafkaHandlers(replicas, options),
    ...groupHandlers(groups),
  };
  const readers = {};
  let stopped = false;

  const handle = async <O extends Operation>(op: O, request: Request<O>, call: Call): Promise<Outcome<O>> => {
    try {
      if (stopped) throw new LogtopicError('SHUTTING_DOWN', `Broker ${broker} is stopping. Try another.`);
      if (!gate) return await handlers[op](request, call);
      return await gate.call(call.pass!, op, request, call.payload.length, (allowed) => handlers[op](allowed, call));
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
    guarded: gate !== undefined,
    authenticate: async (token) => authority?.authenticate(token),
    openSession(identity, sessionOptions = {}) {
      if (gate && !identity) throw noToken();
      const pass = gate?.enter(identity!, sessionOptions);
      const connection = {};
      return {
        call: (op, request, payload, cancellation) => handle(op, request, { payload, cancellation, connection, pass }),
        close() {
          if (pass) gate!.leave(pass);
          groups.disconnected(connection, sessionOptions.proxied);
        },
      };
    },
    requireRead(identity, topic) {
      if (gate && !identity) throw noToken();
      gate?.check(identity!, 'fetch', { topic, partition: 0, offset: 0, maxBytes: 0, waitMs: 0 });
    },
    inflate: (bytes, identity) =>
      options.directory.scans.read(
        { kind: 'inflate', bytes },
        { client: (identity && gate?.readsOf(identity)) ?? readers },
      ),
    replicas: () => replicas.hosted().map((hosted) => hosted.report()),
    groupLag: () => groups.lag(),
    async retire() {
      await replicas.retire();
      groups.stop();
    },
    async stop() {
      stopped = true;
      gate?.stop();
      groups.stop();
      await replicas.stop();
    },
  };
}

function whoami(pass: Pass | undefined): Reply<'whoami'> {
  if (!pass) return { identity: null, rights: [{ can: RIGHTS }] };
  return { identity: pass.identity.name, expiresAt: pass.identity.expiresAt, rights: pass.rights.permits };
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
  const { space } = directory;
  return {
    broker,
    ready: replicas.ready,
    disk: { ...space, refusedTopics: space.refusedTopics.filter((each) => wanted({ topic: each })) },
    clock: directory.clock.report(),
    replicas: reports.filter(wanted),
    unassigned: onDisk.filter((log) => wanted(log) && !hosted.has(key(log))),
  };
}
