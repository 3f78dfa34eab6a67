import { decodeFrame, Kind } from '../../../protocol/frame.ts';
import type { GroupGrant } from '../../../protocol/messages/group.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import type { LinkEvents, Transport } from '../../../protocol/transport.ts';

interface History {
  /** Every generation that some member has been told of. */
  readonly grants: Map<string, { member: string; offset: number }>;
  /** The highest acknowledged offset of each generation. */
  readonly commits: Map<string, number>;
  newest: string;
  /** All below it has been through a loop's body. */
  handled: number;
}

function isOlder(a: string, b: string) {
  const [partsA, partsB] = [a, b].map((generation) => generation.split('.').map((part) => parseInt(part, 36)));
  return (partsA!.map((part, i) => part - partsB![i]!).find((difference) => difference !== 0) ?? 0) < 0;
}

/** Listens to what clients and coordinators say to each other, and checks it. Its groups never seek or reset. */
export class GroupLedger {
  readonly #histories = new Map<string, History>();
  readonly #fail: (message: string) => void;

  constructor(fail: (message: string) => void) {
    this.#fail = fail;
  }

  history(group: string, partition: number) {
    const key = `${group}/${partition}`;
    if (!this.#histories.has(key)) {
      this.#histories.set(key, { grants: new Map(), commits: new Map(), newest: '0.0.0', handled: 0 });
    }
    return this.#histories.get(key)!;
  }

  acknowledged(group: string, partition: number) {
    return Math.max(0, ...this.history(group, partition).commits.values());
  }

  /** Also counts a commit whose member died before the answer, once the next owner has been told of it. */
  stored(group: string, partition: number) {
    const granted = [...this.history(group, partition).grants.values()].map(({ offset }) => offset);
    return Math.max(this.acknowledged(group, partition), ...granted);
  }

  handle(group: string, partition: number, offset: number) {
    const history = this.history(group, partition);
    if (offset > history.handled) this.#fail(`${group} skipped from ${history.handled} to ${offset} in ${partition}.`);
    history.handled = Math.max(history.handled, offset + 1);
  }

  tap(transport: Transport): Transport {
    return {
      connect: async (url, events, signal) => {
        const open = new Map<number, ((reply: never) => void) | undefined>();
        const listening: LinkEvents = {
          ...events,
          message(bytes) {
            const { kind, id, header } = decodeFrame(bytes);
            if (kind === Kind.reply) open.get(id)?.(header as never);
            open.delete(id);
            events.message(bytes);
          },
        };
        const link = await transport.connect(url, listening, signal);
        return {
          close: () => link.close(),
          send: (head, payload) => {
            const { kind, id, header } = decodeFrame(head);
            if (kind === Kind.request) open.set(id, this.#sent(header));
            link.send(head, payload);
          },
        };
      },
    };
  }

  /** Gives the check for the request's reply. */
  #sent(header: Record<string, unknown>) {
    if (header.op === 'groupCommit') return this.#commitSent(header as never);
    if (header.op === 'groupDescribe') return this.#describeSent(header as never);
    if (header.op !== 'groupHeartbeat') return undefined;
    const { group, member } = header as unknown as Request<'groupHeartbeat'>;
    return ({ grants = [] }: Reply<'groupHeartbeat'>) => grants.forEach((grant) => this.#granted(group, member, grant));
  }

  #granted(group: string, member: string, { partition, generation, offset }: GroupGrant) {
    const history = this.history(group, partition);
    const first = history.grants.get(generation) ?? { member, offset: offset ?? 0 };
    if (first.member !== member) this.#fail(`Two members of ${group} got ${partition} in generation ${generation}.`);
    history.grants.set(generation, first);
    if (isOlder(history.newest, generation)) history.newest = generation;
    this.#checkHandOvers(group, partition);
  }

  #commitSent({ group, offsets }: Request<'groupCommit'>) {
    const successors = offsets.map(({ partition, offset = 0 }) => {
      const { handled, newest } = this.history(group, partition);
      if (offset > handled) this.#fail(`${group} commits ${offset} in ${partition}, having handled ${handled}.`);
      return newest;
    });
    return ({ fenced }: Reply<'groupCommit'>) =>
      offsets.forEach(({ partition, generation, offset = 0 }, index) => {
        if (fenced.includes(index)) return;
        if (isOlder(generation, successors[index]!)) {
          this.#fail(`${group} committed ${partition} in generation ${generation}, after ${successors[index]} began.`);
        }
        const { commits } = this.history(group, partition);
        commits.set(generation, Math.max(offset, commits.get(generation) ?? 0));
        this.#checkHandOvers(group, partition);
      });
  }

  #describeSent({ group }: Request<'groupDescribe'>) {
    const least = Array.from({ length: 8 }, (_, partition) => this.acknowledged(group, partition));
    return ({ partitions }: Reply<'groupDescribe'>) =>
      least.forEach((acknowledged, partition) => {
        const offset = partitions[partition]?.offset ?? 0;
        if (offset < acknowledged) this.#fail(`${group} is shown at ${offset} in ${partition}, after ${acknowledged}.`);
      });
  }

  /** Whichever answer arrives first, an owner starts at or after all that earlier owners were told is stored. */
  #checkHandOvers(group: string, partition: number) {
    const { grants, commits } = this.history(group, partition);
    for (const [committedIn, committed] of commits) {
      for (const [generation, { offset }] of grants) {
        if (offset >= committed || !isOlder(committedIn, generation)) continue;
        this.#fail(
          `${group} lost its commit of ${committed} in ${partition}: generation ${generation} began at ${offset}.`,
        );
      }
    }
  }
}
