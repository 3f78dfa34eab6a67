import type { Authority } from '../../access/authority.ts';
import { noToken } from '../../access/refusals.ts';
import type { GroupLagRow } from '../../protocol/messages/group.ts';
import { startGroups } from '../coordination/groups/groups.ts';
import type { GroupMemory, Groups } from '../coordination/groups/groups.ts';
import type { AnswerLocally } from '../replication/ask-broker.ts';
import { Replicas } from '../replication/replicas.ts';
import { handlersOf } from './operations.ts';
import type { OperationsOptions } from './operations.ts';
import { Principals } from './principals.ts';
import { RULES, type Uses } from './rights.ts';
import { newCancellation, Session } from './session.ts';
import type { Identity, ServiceContext, SessionOptions } from './session.ts';

export interface ServiceOptions extends OperationsOptions {
  readonly groupMemory?: GroupMemory | undefined;
}

/** Readers without an identity take their turns at inflating as one client. */
const READERS = {};

/** Everything a broker does, behind whichever listeners are put in front of it. */
export class Service {
  readonly replicas: Replicas;
  /** Whether callers need a token. */
  readonly guarded: boolean;
  readonly #groups: Groups;
  readonly #authority: Authority | undefined;
  readonly #principals: Principals | undefined;
  readonly #context: ServiceContext;

  constructor(options: ServiceOptions) {
    const { broker, system, meter, directory, authority } = options;
    const replicas = (this.replicas = new Replicas({ ...options, answerLocally: this.#answerLocally }));
    if (authority) authority.isDeclared = (topic) => replicas.isDeclared(topic);
    this.guarded = authority !== undefined;
    this.#groups = startGroups({ system, meter, partitions: replicas, memory: options.groupMemory });
    this.#authority = authority;
    this.#principals = authority && new Principals(authority, system.clock, this.#uses);
    const handlers = handlersOf(replicas, this.#groups, options);
    this.#context = { broker, system, meter, directory, replicas, handlers, stopped: false };
  }

  /** Gives `undefined` unless `guarded`. Rejects with the reason, which is fit to show to the caller. */
  async authenticate(token: string | undefined): Promise<Identity | undefined> {
    return this.#authority?.authenticate(token);
  }

  /** Throws if the identity is missing or no longer holds, and OVERLOADED if it has its quota of connections. */
  openSession(identity?: Identity, options: SessionOptions = {}): Session {
    if (this.guarded && !identity) throw noToken();
    const principal = this.#principals?.admit(identity!, options);
    const session: Session = new Session(this.#context, principal, () => {
      if (principal) this.#principals!.end(principal);
      this.#groups.disconnected(session, options.proxied);
    });
    return session;
  }

  /** Throws unless the identity may fetch the topic's records. For a reader that is given what another has fetched. */
  requireRead(identity: Identity | undefined, topic: string): void {
    if (!this.#authority) return;
    if (!identity) throw noToken();
    const request = { topic, partition: 0, offset: 0, maxBytes: 0, waitMs: 0 };
    RULES.fetch.check(request, { rights: this.#authority.rightsOf(identity), ...this.#uses });
  }

  /**
   * One stored batch without its compression, and with its old CRC. Large ones are inflated beside the event loop, and
   * the work counts against the identity's quota of reads. Rejects with OVERLOADED if too many wait.
   */
  inflate(bytes: Uint8Array, identity?: Identity): Promise<Uint8Array> {
    const reads = identity && this.#principals?.quotas.usageOf(identity.name)?.reads;
    return this.#context.directory.scans.read({ kind: 'inflate', bytes }, { client: reads ?? READERS });
  }

  groupLag(): Promise<GroupLagRow[]> {
    return this.#groups.lag();
  }

  /** Hands over leadership and leaves the in-sync sets. Listeners must stay open until it resolves. */
  async retire(): Promise<void> {
    await this.replicas.retire();
    this.#groups.stop();
  }

  /** Closes every log, but not the directory. */
  async stop(): Promise<void> {
    this.#context.stopped = true;
    this.#principals?.stop();
    this.#groups.stop();
    await this.replicas.stop();
  }

  readonly #uses: Uses = {
    topicsOf: (group) => this.#groups.topicsOf(group).filter((topic) => this.replicas.topic(topic)),
    topicsIn: (id) => this.#groups.topicsIn(id).filter((topic) => this.replicas.topic(topic)),
  };

  readonly #answerLocally: AnswerLocally = async (op, request) => {
    const session = new Session(this.#context, undefined, () => {});
    return (await session.call(op, request, new Uint8Array(0), newCancellation())).reply;
  };
}
