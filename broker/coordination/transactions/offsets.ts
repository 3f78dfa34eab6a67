import type { Request } from '../../../protocol/messages/operations.ts';
import { sum } from '../../../util/collections.ts';
import type { GroupContext } from '../groups/context.ts';
import type { Registry } from '../groups/registry.ts';
import type { WaitingOffset } from './records.ts';
import type { Verdict } from './rules.ts';

/** With the transaction's own entry, its offsets must fit in one batch of the offsets topic. */
export const MAX_OFFSETS_BYTES = 640 * 1024;
/** What a stored position has beside the texts that are counted. */
const POSITION_BYTES = 150;

type Commit = Request<'groupCommit'>;

/** The groups' side of transactions: offsets that wait for one, and those that a member commits with its decision. */
export class TransactionOffsets {
  readonly #context: GroupContext;
  readonly #registry: Registry;

  constructor(context: GroupContext, registry: Registry) {
    this.#context = context;
    this.#registry = registry;
  }

  /** Of the positions that a commit would write. */
  sizeOf(offsets: readonly Pick<WaitingOffset, 'group' | 'topic' | 'topicId' | 'partition' | 'metadata'>[]): number {
    return sum(offsets, (at) => {
      // A position that is only released is written again, with the metadata that it has.
      const { owner, metadata } = this.#registry.groups.get(at.group)?.positions.get(at)?.record ?? {};
      return (
        POSITION_BYTES +
        Buffer.byteLength(JSON.stringify([at.group, at.topic, at.topicId, at.metadata ?? metadata, owner]))
      );
    });
  }

  /** Why the transaction cannot commit, if it cannot. */
  refusal(waiting: readonly WaitingOffset[], given: Commit | undefined): Verdict | undefined {
    const native = given && this.#registry.groups.get(given.group)?.native;
    const fenced = given?.offsets.flatMap((commit, index) => (native?.owned(given.member, commit) ? [] : index)) ?? [];
    if (fenced.length > 0) return { committed: false, cause: 'offsets', fenced };
    const all = [...waiting, ...(given?.offsets.map((at) => ({ ...at, group: given.group })) ?? [])];
    return this.sizeOf(all) > MAX_OFFSETS_BYTES ? { committed: false, cause: 'size' } : undefined;
  }

  commit(waiting: readonly WaitingOffset[], given: Commit | undefined): void {
    for (const { group, ...commit } of waiting) this.#registry.revive(group).positions.commit(commit);
    for (const commit of given?.offsets ?? [])
      this.#registry.require(given!.group).native.commit(given!.member, given!.sequence, commit);
  }

  /** One transaction's offsets were `before`, and are now `after`. */
  replace(before: readonly WaitingOffset[] = [], after: readonly WaitingOffset[] = []): void {
    const { unstable } = this.#context;
    const changed = [...after.filter((at) => unstable.add(at)), ...before.filter((at) => unstable.remove(at))];
    for (const at of changed) this.#registry.groups.get(at.group)?.native.tellOwner(at);
  }
}
