import assert from 'node:assert/strict';
import { verifyLog } from '../../../broker/log/directory/offline.ts';
import type { Disk } from '../../../broker/system/disk.ts';
import {
  baseOffset,
  batchesIn,
  endOffset,
  stampBaseOffset,
  stampLeaderEpoch,
} from '../../../protocol/records/batch.ts';
import { sleep } from '../../../util/clock.ts';
import { hasCode } from '../../../protocol/errors.ts';
import { Random } from '../../support/random.ts';
import { bytesOf, DAY, LOG_PATH, readAll, recordsIn, Rig } from './support.ts';

type Stored = ReturnType<typeof recordsIn>[number];

interface Sent {
  readonly from: number;
  readonly to: number;
  readonly records: Stored[];
  /** As its producer sent it, if it has one. */
  readonly original: Uint8Array | undefined;
  readonly sequence: number;
}

/** Runs random work and faults against a log, and throws if it ever holds other than a list of batches would. */
export async function runModel(seed: number, wrapDisk?: (disk: Disk) => Disk) {
  const run = new ModelRun(seed, wrapDisk);
  try {
    await run.rig.clock.run(run.all(), DAY);
  } catch (cause) {
    throw new Error(`Seed ${seed} failed after: ${run.trace.slice(-12).join(', ')}`, { cause });
  }
  return run;
}

class ModelRun {
  readonly rig: Rig;
  readonly trace: string[] = [];
  readonly seen = { tornTails: 0, checkedRecords: 0 };
  readonly #random: Random;
  readonly #compacts: boolean;
  #sent: Sent[] = [];
  /** All below it was acknowledged. */
  #synced = 0;
  /** The highest that the high watermark has been. */
  #committed = 0;
  #tombstoneLimit = 0;
  /** A truncation or restart that was asked for, and may or may not have happened. */
  #truncating: { to: number; restart: boolean } | undefined;
  #floor = 0;
  #replicaStates: (string | undefined)[] = [undefined];
  #epoch = 1;
  #serial = 0;

  constructor(seed: number, wrapDisk?: (disk: Disk) => Disk) {
    const random = (this.#random = new Random(seed));
    const cleanup = random.pick(['delete', 'compact', 'compact', 'compact-and-delete'] as const);
    this.#compacts = cleanup !== 'delete';
    this.rig = new Rig({
      seed,
      ...(wrapDisk && { wrapDisk }),
      settings: {
        cleanup,
        segmentBytes: random.pick([150, 500, 2000]),
        segmentMs: random.pick([300, DAY]),
        maxCompactionLagMs: random.pick([200, DAY]),
        tombstoneRetentionMs: random.pick([0, 300]),
        ...random.pick([{}, { retentionBytes: 1500 }, { retentionMs: 1500 }]),
      },
      tuning: {
        tickMs: 100,
        checkpointMs: random.pick([50, 2000]),
        indexIntervalBytes: random.pick([1, 250, 4096]),
        indexCacheBytes: random.pick([0, 1e6]),
        maxOpenFiles: random.pick([0, 4]),
        compactionMemoryBytes: random.pick([8, 1e6]),
        compactionBytesPerSecond: random.pick([20_000, 1e9]),
        compactionRetryMs: 200,
        scrubDelayMs: 500,
        scrubRestMs: 1000,
      },
    });
  }

  async all() {
    const { rig } = this;
    const random = this.#random;
    for (let life = 0; life < 5; life++) {
      const how = random.pick(['powerCut', 'powerCut', 'powerCut', 'crash'] as const);
      // Some lives end within recovery itself.
      const struck = rig.volume.cutAt(random.int(1, random.pick([12, 100, 400])), how);
      const ended = await Promise.race([struck, this.#live().then(() => 'by itself')]);
      rig.volume.cancelCut();
      rig.volume.fault = undefined;
      if (ended) rig.volume[how]();
      rig.process.kill();
      rig.failures.length = 0;
      this.trace.push(how);
    }
    await rig.start();
    await this.#checkRecovered();
    await rig.directory.close();
    assert.equal(rig.volume.counters.openFiles, 0, 'files are left open');
    assert.deepEqual((await verifyLog(rig.disk, LOG_PATH)).damage, []);
  }

  async #live() {
    const { rig } = this;
    await rig.start();
    const { process } = rig;
    await this.#checkRecovered();
    for (let step = 0; step < 40 && process.state === 'running'; step++) {
      try {
        await this.#step();
      } catch (error) {
        if (!hasCode(error, 'STORAGE_FAILED') || rig.failures.length === 0) throw error;
      }
      if (rig.failures.length > 0) await this.#reopen();
    }
  }

  async #reopen() {
    const { rig } = this;
    rig.volume.fault = undefined;
    await rig.log.close().catch((error) => assert(hasCode(error, 'STORAGE_FAILED')));
    rig.failures.length = 0;
    await rig.open();
    await this.#checkRecovered();
  }

  async #step() {
    const { rig } = this;
    const random = this.#random;
    const steps = {
      append: [30, () => this.#append()],
      copy: [6, () => this.#append(true)],
      sync: [14, () => this.#sync()],
      commit: [12, () => this.#commit()],
      wait: [14, () => sleep(rig.process, random.int(1, 600))],
      read: [8, () => this.#checkRead()],
      readAll: [2, () => rig.log.flush().then(() => this.#checkContents())],
      seek: [3, () => this.#checkSeek()],
      truncate: [4, () => this.#truncate()],
      restartAt: [0.5, () => this.#truncateTo(this.#end + random.int(0, 50), true)],
      saveState: [3, () => this.#saveState()],
      reopen: [2, () => this.#sync().then(() => this.#reopen())],
      failDisk: [2, () => rig.volume.failNext(random.pick(['sync', 'write', 'syncDirectory']), { path: /orders/ })],
    } satisfies Record<string, [number, () => unknown]>;
    let draw = random.next() * Object.values(steps).reduce((sum, [weight]) => sum + weight, 0);
    const [name, [, action]] = Object.entries(steps).find(([, [weight]]) => (draw -= weight) < 0)!;
    this.trace.push(name);
    await action();
  }

  get #end() {
    return this.#sent.at(-1)?.to ?? this.#floor;
  }

  #append(copied = false) {
    const { log, process } = this.rig;
    const random = this.#random;
    const from = this.#end + (copied && this.#compacts ? random.pick([0, 3, 3, 2 ** 31]) : 0);
    const records = Array.from({ length: random.int(1, 4) }, (_, index) => ({
      offset: from + index,
      key: `key-${random.int(0, random.pick([3, 30]))}`,
      value: random.chance(0.2) ? null : `value-${this.#serial++}`,
      timestamp: process.now() - random.int(0, 300),
    }));
    const last = this.#sent.findLast((sent) => sent.original);
    const sequence = last ? last.sequence + last.records.length : 0;
    const producer = random.chance(0.6) ? { idHigh: 1, idLow: this.#floor, epoch: 0, sequence } : undefined;
    const bytes = this.rig.batch(records, { producer, codec: random.chance(0.1) ? 'gzip' : 'none' });
    const original = producer && bytes.slice();
    if (copied) {
      stampBaseOffset(bytes, 0, from);
      stampLeaderEpoch(bytes, 0, this.#epoch);
      log.appendCopied(bytes, { epoch: this.#epoch, sparse: this.#compacts });
    } else {
      assert.equal(log.append(bytes, this.#epoch).baseOffset, from);
    }
    this.#sent.push({ from, to: from + records.length, records, original, sequence });
  }

  async #sync() {
    const end = this.#end;
    await this.rig.log.sync();
    this.#synced = end;
  }

  #commit() {
    const { log } = this.rig;
    log.commit(Math.min(this.#synced, this.#sent.at(-this.#random.int(1, 4))?.to ?? 0));
    this.#committed = Math.max(this.#committed, log.highWatermark);
    if (this.#random.chance(0.7)) log.allowTombstoneRemoval((this.#tombstoneLimit = this.#committed));
  }

  /** Replication never truncates what is committed, and a producer has only so many batches in flight. */
  async #truncate() {
    const victim = this.#sent.at(-this.#random.int(1, 3));
    const before = this.#sent.findLast((sent) => sent.to <= (victim?.from ?? 0))?.to ?? this.#floor;
    const inFlight = this.#sent.filter((sent) => sent.from >= this.#committed).length;
    if (victim && victim.from >= this.#committed && victim.from === before && inFlight <= 16) {
      await this.#truncateTo(victim.from, false, this.#random.int(victim.from, victim.to - 1));
    }
  }

  async #truncateTo(to: number, restart: boolean, asked = to) {
    const { log } = this.rig;
    this.#truncating = { to, restart };
    await (restart ? log.restartAt(to) : log.truncate(asked));
    assert.equal(log.endOffset, to);
    this.#applyTruncation();
    this.#synced = to;
    this.#epoch++;
  }

  #applyTruncation() {
    const { to, restart } = this.#truncating!;
    this.#truncating = undefined;
    this.#sent = restart ? [] : this.#sent.filter((sent) => sent.to <= to);
    this.#synced = restart ? to : Math.min(this.#synced, to);
    if (restart) this.#floor = this.#committed = to;
  }

  async #saveState() {
    const state = `state-${this.#serial++}`.padEnd(this.#random.pick([0, 300, 3000]), '.');
    this.#replicaStates.push(state);
    await this.rig.log.saveReplicaState(state);
    this.#replicaStates = [state];
  }

  async #checkRecovered() {
    const { log } = this.rig;
    const truncating = this.#truncating;
    if (truncating?.to === log.endOffset && (!truncating.restart || log.startOffset === truncating.to)) {
      // A restart at the end of a log that had all expired differs only in its producers.
      if (truncating.restart) await log.restartAt(truncating.to);
      this.#applyTruncation();
    }
    this.#truncating = undefined;
    assert(log.endOffset >= this.#synced, `it ends at ${log.endOffset}, but ${this.#synced} was acknowledged`);
    const unsynced = this.#sent.find((sent) => sent.to > log.endOffset);
    const whole = this.#sent.filter((sent) => sent.to <= log.endOffset);
    // The segment after a very wide gap may have been made without its first batch.
    if (log.endOffset === unsynced?.from) await log.truncate(whole.at(-1)?.to ?? this.#floor);
    this.#sent = whole;
    this.#synced = this.#end;
    assert.equal(log.endOffset, this.#end);
    assert.equal(log.syncedOffset, log.endOffset);
    assert.notEqual(log.tail, 'damaged');
    assert(log.highWatermark <= Math.max(this.#committed, this.#floor), 'the high watermark moved on by itself');
    assert(this.#replicaStates.includes(log.replicaState), `the replica state is ${log.replicaState}`);
    this.#replicaStates = [log.replicaState];
    if (log.tail === 'cut') this.seen.tornTails++;
    await this.#checkContents();
    const last = this.#sent.findLast((sent) => sent.original);
    if (last) assert.equal(log.append(last.original!.slice(), this.#epoch).baseOffset, last.from, 'a repeat');
    assert.equal(log.endOffset, this.#end);
  }

  async #checkContents(): Promise<void> {
    const { log, settings } = this.rig;
    const from = log.startOffset;
    const cleaned = log.cleanedOffset;
    const found = await readAll(log, { maxBytes: this.#random.pick([1, 400, 1e6]) }).catch(unlessExpired);
    if (!found) return this.#checkContents();
    const expires = settings.cleanup !== 'compact' && (settings.retentionBytes ?? settings.retentionMs) !== undefined;
    assert(from <= (expires ? this.#committed : this.#floor), `it starts at ${from}`);
    assert.deepEqual(log.damaged, []);
    this.seen.checkedRecords += found.length;
    const wanted = this.#sent.flatMap((sent) => sent.records).filter((record) => record.offset >= from);
    const offsets = new Set(found.map((record) => record.offset));
    assert.deepEqual(found, this.#compacts ? wanted.filter((record) => offsets.has(record.offset)) : wanted);
    for (const record of wanted) {
      const { offset, key, value } = record;
      const later = wanted.filter((other) => other.key === key && other.offset > offset);
      if (offsets.has(offset)) {
        assert(!later.some((other) => other.offset < cleaned), `offset ${offset} is superseded, yet still there`);
      } else if (!later.some((other) => other.offset < this.#committed)) {
        assert(value === null && offset < this.#tombstoneLimit, `offset ${offset} is lost`);
        const revived = found.find((other) => other.key === key && other.offset < offset);
        // The reading was not all at one moment, so a value may have gone since.
        if (revived)
          assert.notEqual(
            (await readAll(log, { from: Math.max(revived.offset, log.startOffset) }))[0]?.offset,
            revived.offset,
            `${key} is back`,
          );
      }
    }
  }

  async #checkRead() {
    const { log } = this.rig;
    const random = this.#random;
    const written = this.#sent.filter((sent) => sent.to <= log.writtenOffset && sent.from >= log.startOffset);
    if (written.length === 0) return;
    const first = random.pick(written);
    const offset = random.int(first.from, first.to - 1);
    const limit = random.pick(written).to;
    const maxBytes = random.pick([1, 300, 1e6]);
    const read = await log.read(offset, limit, maxBytes).catch(unlessExpired);
    if (!read) return assert(offset >= limit || offset < log.startOffset || this.#compacts, 'a read gave nothing');
    const bytes = await bytesOf(read);
    const batches = [...batchesIn(bytes)];
    assert(batches.length === 1 || (batches.length > 1 && bytes.length <= maxBytes), 'a read has the wrong size');
    assert(endOffset(batches[0]!) > offset && endOffset(batches.at(-1)!) <= limit, 'a read is out of bounds');
    assert(read.sparse || baseOffset(batches[0]!) === first.from, 'a read starts at the wrong batch');
    const all = new Map(this.#sent.flatMap((sent) => sent.records).map((record) => [record.offset, record]));
    for (const record of recordsIn(bytes)) assert.deepEqual(record, all.get(record.offset));
  }

  async #checkSeek() {
    const { log, process } = this.rig;
    const time = process.now() - this.#random.int(0, 2000);
    const limit = log.writtenOffset;
    const found = await log.findTime(time, limit);
    const left = await readAll(log).catch(unlessExpired);
    // Retention and compaction may have taken what was found, but cannot have added an earlier one.
    const wanted = left?.find((record) => record.timestamp >= time && record.offset < limit);
    if (wanted) assert(found && found.offset <= wanted.offset, `time ${time} is at ${wanted.offset}`);
    const record = this.#sent.flatMap((sent) => sent.records).find(({ offset }) => offset === found?.offset);
    if (found) assert(found.timestamp >= time && found.timestamp === record?.timestamp);
  }
}

function unlessExpired(error: unknown) {
  if (hasCode(error, 'OFFSET_EXPIRED')) return undefined;
  throw error;
}
