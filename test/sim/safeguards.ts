/** An edit that takes one safeguard out of the source, as it is bundled. The product has no switch for any of them. */
export interface Safeguard {
  readonly name: string;
  readonly file: string;
  readonly find: string;
  readonly replace: string;
}

export const SAFEGUARDS: Safeguard[] = [
  {
    name: 'truncation by leader epoch',
    file: 'broker/replication/epochs.ts',
    find: 'const shared = sharedEnd(ours, leader);',
    replace: 'const shared = Math.min(ours.endOffset, leader.endOffset);',
  },
  {
    name: 'a new incarnation for a copy that may lack records',
    file: 'broker/replication/local-copy.ts',
    find: 'newIncarnation(',
    replace: "((_: unknown) => 'same')(",
  },
  {
    name: 'committing against both the stored and the proposed set',
    file: 'broker/replication/progress.ts',
    find: 'if (!resumed) return proposed?.inSync ?? [];',
    replace: 'if (!resumed) return [];',
  },
  {
    name: 'joining only at the high watermark and the start of the epoch',
    file: 'broker/replication/progress.ts',
    find: 'Math.max(view.highWatermark, view.epochStart)',
    replace: '0',
  },
  {
    name: 'fsync before the acknowledgement',
    file: 'broker/log/writer.ts',
    find: 'await this.#lease!.file.sync();',
    replace: '',
  },
];
