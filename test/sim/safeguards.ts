/** An edit that takes one safeguard out of the source, as it is bundled. The product has no switch for any of them. */
export interface Edit {
  readonly file: string;
  readonly find: string;
  readonly replace: string;
}

export interface Safeguard extends Edit {
  readonly name: string;
  /** Where another file has the same safeguard. */
  readonly also?: Edit;
  /** Set where only the workload of transactions can miss it: the seed to start looking from, to save time. */
  readonly firstSeed?: number;
}

const START_PASSES_STABLE_OFFSET = {
  file: 'broker/log/state/offsets.ts',
  find: 'Math.min(offset, this.stableOffset)',
  replace: 'Math.min(offset, this.#highWatermark)',
};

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
  {
    name: "asking before a transaction's first batch",
    file: 'broker/partition/transactions.ts',
    find: "await ask('transactionJoin', { ...request, allowed }).catch(",
    replace: "await (adds ? ask('transactionJoin', request).catch(() => ({})) : Promise.resolve({})).catch(",
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'asking again if the transaction had a marker meanwhile',
    file: 'broker/partition/transactions.ts',
    find: 'if (line.endedBelow > epoch) continue;',
    replace: '',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: "asking whether a transaction's marker is still being delivered",
    file: 'broker/partition/transactions.ts',
    find: '.delivering) return;',
    replace: '.delivering) void 0;',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'asking again if another transaction opened meanwhile',
    file: 'broker/partition/transactions.ts',
    find: 'if (log.openTransaction(producerId) !== open) continue;',
    replace: '',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'a marker that leaves the transaction of a later epoch alone',
    file: 'broker/partition/transactions.ts',
    find: 'open && open.epoch >= epoch) return;',
    replace: 'open && open.epoch >= epoch) void 0;',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: "a last stable offset that waits for the transaction's marker to be committed",
    file: 'broker/log/transactions/transactions.ts',
    find: 'this.#ended.length > MAX_UNCOMMITTED_MARKERS',
    replace: 'true',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'transactions that are read from the checkpoint',
    file: 'broker/log/recovery/recovery.ts',
    find: 'this.#transactions.restore(checkpoint?.transactions);',
    replace: '',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'transactions that are rebuilt beyond the checkpoint',
    file: 'broker/log/recovery/recovery.ts',
    find: 'this.#transactions.record(item.bytes);',
    replace: '',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'transactions that are rolled back on truncation',
    file: 'broker/log/write/truncator.ts',
    find: 'transactions.truncate(plan.endOffset);',
    replace: '',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'transactions that are learnt again after a repair',
    file: 'broker/log/write/truncator.ts',
    find: 'plan.endOffset < transactions.forgottenBelow',
    replace: 'false',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'remembering a producer with an open transaction',
    file: 'broker/log/producers/producers.ts',
    find: 'offset > this.#log.firstUnstableOffset',
    replace: 'false',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'a leader that asks about a transaction that hangs',
    file: 'broker/replication/roles/leader.ts',
    find: 'this.partition.transactions.tick();',
    replace: ';',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'a leader that aborts only a transaction that the coordinator does not know',
    file: 'broker/partition/transactions.ts',
    find: "if (held.state !== 'unknown') return held;",
    replace: '',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: "a transaction's marker that is taken where there is no room",
    file: 'broker/partition/partition.ts',
    find: 'this.#replication.markerRefusal',
    replace: 'this.#replication.refusal',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'retention that stops at an open transaction',
    file: 'broker/log/partition-log.ts',
    find: 'const { settings, stableOffset } = this;',
    replace: 'const { settings, highWatermark: stableOffset } = this;',
    also: START_PASSES_STABLE_OFFSET,
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'trimming that stops at an open transaction',
    file: 'broker/partition/partition.ts',
    find: 'Math.min(offset ?? Infinity, log.stableOffset)',
    replace: 'offset ?? log.highWatermark',
    also: START_PASSES_STABLE_OFFSET,
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'compaction that stops at an open transaction',
    file: 'broker/log/compaction/compaction.ts',
    find: 'offsets.stableOffset',
    replace: 'offsets.highWatermark',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'compaction that drops aborted transactions',
    file: 'broker/log/compaction/transaction-rules.ts',
    find: "? 'drop' : 'committed'",
    replace: "? 'committed' : 'committed'",
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: "keeping transactions' markers out of the key map",
    file: 'broker/log/compaction/clean.ts',
    find: 'batch.isTransactional(bytes) ?',
    replace: 'batch.isTransactional(bytes) && !batch.isControl(bytes) ?',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'a marker that stays while any replica may need it for its transaction',
    file: 'broker/log/compaction/transaction-rules.ts',
    find: "if (!readMarker(bytes) || this.#holding.delete(producerId)) return 'keep';",
    replace: "return 'drop';",
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: "a transaction's decision that is stored before its markers are sent",
    file: 'broker/coordination/transactions/markers.ts',
    find: 'stored = false;',
    replace: 'stored = true;',
    workload: 'transactions',
    firstSeed: 1,
  },
  {
    name: 'a worker that commits with an offset only what the records below it sent, in one transaction',
    file: 'client/work/outbox.ts',
    find: 'item.offset < offset ?',
    replace: 'true ?',
    workload: 'transactions',
    firstSeed: 1,
  },
];
