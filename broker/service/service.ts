import type { Authority } from '../../access/authority.ts';
import { noToken } from '../../access/refusals.ts';
import type { GroupLagRow } from '../../protocol/messages/group.ts';
import type { Reply } from '../../protocol/messages/operations.ts';
import { startGroups } from '../coordination/groups/groups.ts';
import type { GroupMemory } from '../coordination/groups/groups.ts';
import { Replicas } from '../replication/replicas.ts';
import { handlersOf } from './operations.ts';
import type { OperationsOptions } from './operations.ts';
import { Principals } from './principals.ts';
import { RULES } from './rights.ts';
import { Session } from './session.ts';
import type { Identity, SessionOptions } from './session.ts';

export interface ServiceOptions extends OperationsOptions {
  /** Without one, anyone may do anything. */
  readonly authority?: Authority | undefined;
  readonly groupMemory?: GroupMemory | undefined;
}

/** Everything a broker does, behind whichever listeners are put in front of it. */
export interface Service {
  /** Whether every replica assigned to this broker is in sync. */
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
  const { broker, system, meter, directory, authority } = options;
  const replicas = new Replicas(options);
  const groups = startGroups({ system, partitions: replicas, memory: options.groupMemory });
  const topicsOf = (group: string): string[] => groups.topicsOf(group).filter((topic) => replicas.topic(topic));
  const principals = authority && new Principals(authority, system.clock, topicsOf);
  const handlers = handlersOf(replicas, groups, options);
  const context = { broker, system, meter, directory, replicas, handlers, stopped: false };
  const readers = {};

  return {
    get ready() {
      return replicas.ready;
    },
    get writable() {
      return replicas.writable;
    },
    get brokers() {
      return replicas.brokers;
    },
    guarded: authority !== undefined,
    authenticate: async (token) => authority?.authenticate(token),
    openSession(identity, sessionOptions = {}) {
      if (authority && !identity) throw noToken();
      const principal = principals?.admit(identity!, sessionOptions);
      const session: Session = new Session(context, principal, () => {
        if (principal) principals!.end(principal);
        groups.disconnected(session, sessionOptions.proxied);
      });
      return session;
    },
    requireRead(identity, topic) {
      if (!authority) return;
      if (!identity) throw noToken();
      const request = { topic, partition: 0, offset: 0, maxBytes: 0, waitMs: 0 };
      RULES.fetch.check(request, { rights: authority.rightsOf(identity), topicsOf });
    },
    inflate: (bytes, identity) =>
      directory.scans.read(
        { kind: 'inflate', bytes },
        { client: (identity && principals?.quotas.usageOf(identity.name)?.reads) ?? readers },
      ),
    replicas: () => replicas.reports(),
    groupLag: () => groups.lag(),
    async retire() {
      await replicas.retire();
      groups.stop();
    },
    async stop() {
      context.stopped = true;
      principals?.stop();
      groups.stop();
      await replicas.stop();
    },
  };
}
