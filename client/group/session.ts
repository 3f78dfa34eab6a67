import { LogtopicError } from '../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../protocol/messages/group.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { TopicView } from '../cluster/topic-view.ts';

export type Membership = Omit<Request<'groupHeartbeat'>, 'member' | 'known' | 'waitMs'>;

/** Also how soon the coordinator notices added partitions. Other news is pushed at once. */
const LONGEST_WAIT_MS = 2_000;

/** One member's dealings with the coordinator, whichever broker that is. */
export class GroupSession {
  readonly member: string;
  readonly membership: Membership;
  trustedUntil = -Infinity;
  readonly #cluster: Cluster;
  readonly #heartbeats = new AbortController();
  #view: TopicView | undefined;
  #sequence = 0;

  constructor(cluster: Cluster, membership: Membership) {
    const hex = (): string => (2 ** 32 + Math.floor(cluster.environment.random() * 2 ** 32)).toString(16).slice(1);
    this.member = hex() + hex();
    this.membership = membership;
    this.#cluster = cluster;
  }

  /** False once the coordinator may have timed this member out, and given its partitions to others. */
  get trusted(): boolean {
    return this.#cluster.clock.elapsed() < this.trustedUntil;
  }

  /** Sends heartbeats until `stop`, whatever the application is doing. Rejects if the member cannot go on. */
  async run(onReply: (reply: Reply<'groupHeartbeat'>) => void): Promise<void> {
    const { signal } = this.#heartbeats;
    const { clock } = this.#cluster;
    const { sessionTimeoutMs } = this.membership;
    const waitMs = Math.min(LONGEST_WAIT_MS, Math.floor(sessionTimeoutMs / 4));
    let known: string | undefined;
    let sentAt = 0;
    const request = (): Request<'groupHeartbeat'> => {
      sentAt = clock.elapsed();
      return {
        ...this.membership,
        member: this.member,
        known,
        waitMs: this.trustedUntil - sentAt > waitMs ? waitMs : 0,
      };
    };
    try {
      this.#view = await this.#cluster.topic(COORDINATOR_TOPIC, { signal });
      for (;;) {
        const { reply } = await this.#cluster.callLeader(this.#view, 0, 'groupHeartbeat', request, { signal });
        signal.throwIfAborted();
        known = reply.generation;
        this.trustedUntil = sentAt + sessionTimeoutMs;
        onReply(reply);
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  /** The member's next commit. */
  commitOf(offsets: Request<'groupCommit'>['offsets']): Request<'groupCommit'> {
    return { group: this.membership.group, member: this.member, sequence: ++this.#sequence, offsets };
  }

  /** Gives the indexes of the offsets that were fenced. */
  async commit(request: Request<'groupCommit'>, signal: AbortSignal): Promise<readonly number[]> {
    return (await this.#cluster.callLeader(this.#view!, 0, 'groupCommit', request, { signal })).reply.fenced;
  }

  /** Ends the heartbeats and tells the coordinator. If that fails, the member times out instead. */
  async leave(signal: AbortSignal): Promise<void> {
    this.#heartbeats.abort(new LogtopicError('CLOSED', 'The member has left its group.'));
    if (!this.#view) return;
    const request = { group: this.membership.group, member: this.member };
    await this.#cluster.callLeader(this.#view, 0, 'groupLeave', request, { signal }).catch(() => undefined);
  }
}
