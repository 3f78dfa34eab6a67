/** An edit that takes one safeguard out of the source, as it is bundled. The product has no switch for any of them. */
export interface Safeguard {
  readonly name: string;
  readonly file: string;
  readonly find: string;
  readonly replace: string;
  /** Set where only the workload of transactions can miss it: the seed to start looking from, to save time. */
  readonly firstSeed?: number;
}

export const SAFEGUARDS: Safeguard[] = [
  {
    name: 'truncation by leader epoch',
    file: 'broker/replication/rules/alignment.ts',
    find: 'const shared = sharedEnd(ours, leader);',
    replace: 'const shared = Math.min(ours.endOffset, leader.endOffset);',
  },
  {
    name: 'a new incarnation for a replica that may lack records',
    file: 'broker/replication/replica/replica.ts',
    find: 'newIncarnation(',
    replace: "((_: unknown) => 'same')(",
  },
  {
    name: 'committing against both the stored and the proposed ISR',
    file: 'broker/replication/rules/commit.ts',
    find: 'if (!resumed) return proposed?.inSync ?? [];',
    replace: 'if (!resumed) return [];',
  },
  {
    name: 'joining only at the high watermark and the start of the epoch',
    file: 'broker/replication/rules/isr.ts',
    find: 'Math.max(view.highWatermark, view.epochStart)',
    replace: '0',
  },
  {
    name: 'fsync before the acknowledgement',
    file: 'broker/log/write/segment-writer.ts',
    find: 'await syncer.sync(this.#lease!.file);',
    replace: '',
  },
  {
    name: 'a client that sends batches in the order that it made them',
    file: 'client/producer/partition-sender.ts',
    find: 'this.#batches.push(batch);',
    replace: 'this.#batches.splice(this.#batches.at(-1)?.stamp ? Infinity : -1, 0, batch);',
  },
  {
    name: 'a follower that waits for the majority, and does not delete by its own clock',
    file: 'broker/replication/roles/follower.ts',
    find: 'log.advanceStart(expiredOffset ??',
    replace: 'log.advanceStart(log.ages().records?.offset ?? expiredOffset ??',
  },
  {
    name: 'a worker that commits only below its oldest unfinished record',
    file: 'client/work/partition-work.ts',
    find: 'this.run.backlog.unfinished ?? this.reader.position',
    replace: 'this.reader.position',
  },
  {
    name: 'doubt of a wall clock that has jumped',
    file: 'broker/log/retention/age-clock.ts',
    find: 'return this.#state.doubt ? Math.floor(this.#state.base + reading.elapsed) : reading.wall;',
    replace: 'return reading.wall;',
  },
  {
    name: "a Kafka group's commit that is stored before it is acknowledged",
    file: 'broker/coordination/groups/kafka/classic-coordinator.ts',
    find: 'return this.#context.map.confirm(cancellation, reply);',
    // A call that was cancelled has no reply, and must still reject.
    replace: 'return reply ? Promise.resolve(reply) : this.#context.map.confirm(cancellation, reply);',
  },
  {
    name: 'a pooled buffer that is kept until its batch is acknowledged',
    file: 'client/producer/outgoing-batch.ts',
    find: 'this.stamp = stamp;',
    replace: 'this.stamp = stamp; giveBack(this.#bytes);',
  },
];
