import type { Limits } from './limits.ts';

/** One connection's part of the memory that received bytes take up. */
export class InboundShare {
  /** Bytes of a message that is still arriving. */
  arriving = 0;
  /** Bytes of whole messages that have not been answered. */
  pending = 0;
  /** Called when a share that was told to wait should ask again. */
  readonly wake: () => void;

  constructor(wake: () => void) {
    this.wake = wake;
  }
}

/** Decides which connections may be read, so that received bytes stay bounded for each and for the broker. */
export class InboundBudget {
  readonly #limits: Limits;
  readonly #waiting = new Set<InboundShare>();
  #arriving = 0;
  #pending = 0;
  /** Half-received messages alone can fill the budget. Then one at a time gets to finish, or none ever would. */
  #finishing: InboundShare | undefined;

  constructor(limits: Limits) {
    this.#limits = limits;
  }

  get bytes(): number {
    return this.#arriving + this.#pending;
  }

  isFinishing(share: InboundShare): boolean {
    return this.#finishing === share && this.#waiting.size > 0;
  }

  /** Records the share's new size, and says whether its connection may be read. */
  update(share: InboundShare, arriving: number, pending: number): boolean {
    const freed = arriving < share.arriving || pending < share.pending;
    if (this.#finishing === share && arriving < share.arriving) this.#finishing = undefined;
    this.#arriving += arriving - share.arriving;
    this.#pending += pending - share.pending;
    share.arriving = arriving;
    share.pending = pending;
    if (freed) this.#wakeOthers(share);

    const { inboundBytesPerConnection, inboundReserveBytes } = this.#limits;
    const full = pending >= inboundBytesPerConnection;
    const admitted = !full && ((pending === 0 && arriving <= inboundReserveBytes) || this.#admits(share));
    if (admitted || full) this.#waiting.delete(share);
    else this.#waiting.add(share);
    return admitted;
  }

  release(share: InboundShare): void {
    this.update(share, 0, 0);
  }

  #admits(share: InboundShare): boolean {
    if (this.bytes < this.#limits.inboundBytes) return true;
    if (share.arriving > 0 && this.#mayFinishOne) this.#finishing = share;
    return this.#finishing === share;
  }

  get #mayFinishOne(): boolean {
    return this.#finishing === undefined && this.#pending < this.#limits.inboundBytes / 2;
  }

  #wakeOthers(except: InboundShare): void {
    for (const share of this.#waiting) {
      if (this.bytes >= this.#limits.inboundBytes && !this.#mayFinishOne) return;
      if (share !== except) share.wake();
    }
  }
}
