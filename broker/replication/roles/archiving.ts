import { isDeepStrictEqual } from 'node:util';
import { isRestoring } from '../../../crds/partition.ts';
import type { PartitionSpec, PartitionStatus } from '../../../crds/partition.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import { range } from '../../../util/collections.ts';
import { forEachLimited } from '../../../util/for-each-limited.ts';
import { problemOf } from '../../archive/bucket/bucket.ts';
import type { Led } from '../../archive/led.ts';
import { TieredLog } from '../../archive/read/tiered-log.ts';
import { Restorer } from '../../archive/restorer.ts';
import { Rounds } from '../../archive/rounds.ts';
import { Archiver } from '../../archive/write/archiver.ts';
import type { ArchiveReport } from '../../archive/write/archiver.ts';
import type { Partition } from '../../partition/partition.ts';
import { refusals } from '../../partition/refusals.ts';
import type { Replica } from '../replica/replica.ts';
import type { History } from '../rules/epochs.ts';

const LONGEST_PAUSE_MS = 1_000;

interface Leading {
  readonly epoch: number;
  readonly status: PartitionStatus;
  readonly partition: Partition;
  readonly open: boolean;
  readonly history: History;
  readonly expiredOffset: number;
  readonly followersAreFull: boolean;
  mayBeRepaired(): boolean;
  reviewStatus(): void;
}

type Wanted = Pick<PartitionStatus, 'archive' | 'restore'>;

/** A leader's part in `archive` and `restoreFrom`: it runs their work, and says what they ask of the replicas. */
export class Archiving {
  readonly tiered: TieredLog;
  readonly #replica: Replica;
  readonly #leader: Leading;
  readonly #led: Led;
  readonly #restorer: Restorer;
  readonly #archiving: Rounds;
  readonly #restoring: Rounds;
  readonly #since: number;
  #current: { readonly bucket: object; readonly archiver: Archiver } | undefined;
  /** The spec for which `#current` was last chosen, and one under which the restore was found to be over. */
  #chosenFor: PartitionSpec | undefined;
  #restoredUnder: PartitionSpec | undefined;

  constructor(replica: Replica, leader: Leading) {
    const { context, log, name: partition } = replica;
    const common = { system: context.system, partition, ended: leader.partition.ended, pauseMs: () => this.#pauseMs };
    this.#replica = replica;
    this.#leader = leader;
    this.#since = context.system.clock.elapsed();
    this.#led = ledOf(replica, leader, this);
    this.#restorer = restorerOf(this.#led, replica, leader);
    this.#archiving = new Rounds({ ...common, what: 'archive', round: () => this.#archive() });
    this.#restoring = new Rounds({ ...common, what: 'restore', round: () => this.#restore() });
    this.tiered = new TieredLog({
      name: partition,
      log,
      clock: context.system.clock,
      scans: context.directory.scans,
      startOffset: () => replica.startOffset,
      reader: () => {
        const archiver = this.#archiver;
        if (archiver && archiver.url === leader.status.archive?.url) return archiver.reader;
        throw refusals.notReady(partition);
      },
    });
  }

  /** Below it, followers may delete and compact. Absent without an archive. */
  get removableOffset(): number | undefined {
    const { settings, trimmedOffset, log } = this.#replica;
    return settings.archive && Math.max(trimmedOffset, log.startOffset, this.#archiver?.removableOffset ?? 0);
  }

  /** Whether any partition of the topic has yet to be filled. A topic that has records is never restored into. */
  get restoring(): boolean {
    const { spec, log, context } = this.#replica;
    if (!spec.settings.restoreFrom || this.#restoredUnder === spec) return false;
    const all = context.topic(spec.topic);
    const own = this.#leader.status.restore;
    if (own?.done === false) return true;
    if (!own && log.endOffset > 0) return false;
    if (!all || isRestoring(all)) return true;
    this.#restoredUnder = spec;
    return false;
  }

  /** Why readers and writers must wait, if they must. */
  get notRestored(): LogtopicError | undefined {
    if (!this.restoring) return undefined;
    const why = this.#restoring.problem?.message ?? 'It is served once all its partitions are whole.';
    return new LogtopicError('LEADER_NOT_READY', `${this.#replica.spec.topic} is being restored. ${why}`);
  }

  /** Why the volumes cannot make room, if the archive is the cause. */
  get problem(): LogtopicError | undefined {
    return this.#replica.settings.archive && this.#archiving.problem;
  }

  /** Starts what the spec asks for, and tells the log what it may remove. */
  configure(): void {
    const { settings, log, trimmedOffset } = this.#replica;
    if (this.#leader.partition.ended.aborted) return;
    if (settings.archive) this.#archiving.start();
    // The other partitions, and the groups, wait for the first one's decision even if it has records.
    const decides = this.#replica.spec.partition === 0 && !this.#leader.status.restore;
    if (settings.restoreFrom && (decides || this.restoring)) this.#restoring.start();
    const offset = this.#archiver?.pausesCompaction ? trimmedOffset : (this.removableOffset ?? 0);
    log.allowRemoval(offset, this.#replica.isTiered);
  }

  /** What is to change in the status, under this spec. */
  wanted({ settings }: PartitionSpec): Wanted | undefined {
    const { archive, restore } = this.#leader.status;
    const wanted = {
      archive: settings.archive && (this.#archiver ? this.#archiver.wanted(settings) : archive),
      restore: this.#restorer.wanted ?? restore,
    };
    return isDeepStrictEqual(wanted, { archive, restore }) ? undefined : wanted;
  }

  report(): { archive?: ArchiveReport | undefined; restore?: { percent: number; reason?: string; message?: string } } {
    const { settings, log, context } = this.#replica;
    const [failure, setback] = [this.problem, this.#restoring.problem];
    const restore = this.restoring && { percent: this.#restorer.percent, ...(setback && problemOf(setback)) };
    if (!settings.archive) return restore ? { restore } : {};
    const known = this.#archiver?.report();
    const ledMs = context.system.clock.elapsed() - this.#since;
    const ageMs = (offset: number): number => log.ageOf({ offset, timestamp: -1 }).waitedMs;
    // Until the archive has been listed, it is known only that nothing was stored since this leader began.
    const from = known?.endOffset ?? log.startOffset;
    const behindMs = from >= log.stableOffset ? 0 : Math.round(known ? ageMs(from) : Math.min(ageMs(from), ledMs));
    const archive = { damaged: [], ...known, behindMs, everyMs: settings.archive.everyMs };
    return { archive: { ...archive, ...(failure && problemOf(failure)) }, ...(restore && { restore }) };
  }

  get #pauseMs(): number {
    const { settings, timeoutMs } = this.#replica;
    return Math.min(LONGEST_PAUSE_MS, timeoutMs / 2, (settings.archive?.everyMs ?? Infinity) / 4);
  }

  /** Absent until the epoch is open, since only then is it known which objects count. */
  get #archiver(): Archiver | undefined {
    const { spec, context } = this.#replica;
    if (this.#chosenFor === spec) return this.#current?.archiver;
    const [{ archive }, { history }] = [spec.settings, this.#led];
    if (archive && !history) return undefined;
    this.#chosenFor = spec;
    const bucket = archive && context.archives.access.open(archive);
    if (bucket !== this.#current?.bucket)
      this.#current = bucket && { bucket, archiver: new Archiver(this.#led, archive, history!) };
    return this.#current?.archiver;
  }

  async #archive(): Promise<boolean | 'done'> {
    const { archive } = this.#replica.settings;
    if (!archive) return 'done';
    return (await this.#archiver?.round(archive, archive.everyMs - this.#pauseMs)) ?? false;
  }

  async #restore(): Promise<boolean | 'done'> {
    const { restoreFrom } = this.#replica.settings;
    if (!restoreFrom) return 'done';
    return this.#led.history !== undefined && this.#restorer.round(restoreFrom);
  }
}

function ledOf(replica: Replica, leader: Leading, archiving: Archiving): Led {
  const { context, entry, log, name } = replica;
  const { partition } = leader;
  return {
    name,
    epoch: leader.epoch,
    ended: partition.ended,
    system: context.system,
    archives: context.archives,
    log,
    get spec() {
      return replica.spec;
    },
    get status() {
      return leader.status;
    },
    get history() {
      return leader.open && partition.established ? leader.history : undefined;
    },
    get trimmedOffset() {
      return replica.trimmedOffset;
    },
    get expiredOffset() {
      return leader.expiredOffset;
    },
    get restoring() {
      return archiving.restoring;
    },
    mayBeRepaired: () => leader.mayBeRepaired(),
    allUpgraded: () => entry.others.every((broker) => context.peers.find(broker)?.format !== 1),
    wantsRoom: () => log.wantsRoom || leader.followersAreFull,
    review() {
      archiving.configure();
      leader.reviewStatus();
    },
    groupOffsets: async () => (await context.askCoordinator('groupOffsets', { topicId: replica.spec.topicId })).offsets,
  };
}

function restorerOf(led: Led, replica: Replica, { partition }: Leading): Restorer {
  const { context, spec } = replica;
  const { topic, topicId } = spec;
  return new Restorer(led, {
    decision: () => context.topic(topic)?.[0]?.status?.restore,
    async isTopicEmpty() {
      const ask = (number: number): ReturnType<typeof context.offsets> =>
        context.offsets({ topic, topicId, partition: number, startOnly: true });
      const all = await forEachLimited(range(replica.spec.partitions), ask);
      return all.every(({ endOffset, sizeBytes }) => endOffset === 0 && !sizeBytes);
    },
    append: (batches) => partition.refill(batches),
    trim: (offset) => partition.trim(offset, replica.timeoutMs, { cancelled: false }),
    restoreGroups: (offsets) =>
      context.askCoordinator('groupRestore', { topic, topicId, partition: spec.partition, offsets }),
  });
}
