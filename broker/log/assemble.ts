import type { Cleaner } from './compaction/cleaner.ts';
import { CompactionProgress } from './compaction/compaction-progress.ts';
import { Compaction } from './compaction/compaction.ts';
import type { LogContext } from './context.ts';
import type { Log, LogSettings } from './log.ts';
import { PartitionLog } from './partition-log.ts';
import type { Producers } from './producers/producers.ts';
import { Reader } from './read/reader.ts';
import type { Recovered } from './recovery/recovery.ts';
import { Scrubber } from './recovery/scrubber.ts';
import { AppendTimes } from './retention/append-times.ts';
import { ArchiveHold } from './retention/archive-hold.ts';
import { Upkeep } from './retention/upkeep.ts';
import { SegmentAccess } from './segment/segment-access.ts';
import { SegmentList } from './segment/segment-list.ts';
import { localSegments } from './segment/segment-source.ts';
import { Checkpointer } from './state/checkpointer.ts';
import { Lifecycle } from './state/lifecycle.ts';
import type { MirroredFile } from './state/mirrored-file.ts';
import { LogOffsets } from './state/offsets.ts';
import { ReplicaFile } from './state/replica-file.ts';
import { TransactionalLog } from './transactions/transactional-log.ts';
import { SegmentWriter } from './write/segment-writer.ts';
import { Truncator } from './write/truncator.ts';

export interface Materials {
  readonly recovered: Recovered;
  readonly checkpointFile: MirroredFile;
  readonly replicaFile: MirroredFile;
  readonly replicaText: string | undefined;
  readonly settings: LogSettings;
  readonly cleaner: Cleaner;
  readonly onClosed: () => void;
}

/** A log, and what its directory needs to finish opening it and to run its background work. */
export interface OpenLog {
  readonly log: Log & Pick<PartitionLog, 'abandon' | 'closing' | 'usage'>;
  readonly upkeep: Upkeep;
  readonly compaction: Compaction;
  readonly scrubber: Scrubber;
  readonly producers: Pick<Producers, 'expire'>;
  readonly checkpointer: Pick<Checkpointer, 'changeFiles' | 'save'>;
  readonly lifecycle: Pick<Lifecycle, 'reportTo'>;
}

/** Connects the parts of one log. Each owns its state, and its `Needs` say all that it may ask of the others. */
export function assembleLog(context: LogContext, materials: Materials): OpenLog {
  const { recovered, cleaner } = materials;
  const { producers, producerFile, transactions, offsets: stored } = recovered;
  const settings = (): LogSettings => core.settings;
  const onChange = (): void => checkpointer.noteChange();
  const lifecycle = new Lifecycle({
    ...context,
    onStop(error) {
      writer.stop(error);
      progress.abort();
    },
  });
  const source = localSegments(context);
  const segments = new SegmentList(recovered.segments, { ...context, source, onChange });
  const hold = new ArchiveHold({ segments, settings, space: context.space });
  const offsets = new LogOffsets(stored, transactions, onChange, (start) => hold.limit(start));
  const progress = new CompactionProgress(stored, { offsets, segments });
  const appendTimes = new AppendTimes(stored.appendTimes);
  // Appends and reads get their needs by name: an object that was made by spreading is slower to read.
  const { clock, disk, files, identity, meter, name, path, scans, space, syncer, tunables } = context;
  const writer = new SegmentWriter({
    clock,
    disk,
    files,
    identity,
    lifecycle,
    meter,
    name,
    onChange,
    path,
    segments,
    space,
    syncer,
    tunables,
  });
  const parts = {
    ...context,
    hold,
    lifecycle,
    offsets,
    producers,
    progress,
    segments,
    settings,
    source,
    transactions,
    writer,
  };

  const access = new SegmentAccess({ ...parts, onChange });
  const reader = new Reader({
    access,
    lifecycle,
    name,
    offsets,
    path,
    scans,
    segments,
    settings,
    source,
    tunables,
    writer,
  });
  const checkpointer: Checkpointer = new Checkpointer({
    ...parts,
    file: materials.checkpointFile,
    producerFile,
    offsets: () => ({
      startOffset: offsets.startOffset,
      highWatermark: offsets.highWatermark,
      ...progress.stored,
      appendTimes: appendTimes.runs,
      tail: replicaFile.tail,
    }),
  });
  const replicaFile = new ReplicaFile(materials.replicaText, stored.tail, {
    ...parts,
    checkpointer,
    file: materials.replicaFile,
  });
  const compaction = new Compaction({ ...parts, access, checkpointer, cleaner });
  const truncator = new Truncator({ ...parts, checkpointer, reader });
  const transactional = new TransactionalLog({ ...parts, checkpointer, reader });
  const onClosed = (): Promise<void> => compaction.idle().then(materials.onClosed);
  const core: PartitionLog = new PartitionLog(materials.settings, {
    appendTimes,
    checkpointer,
    clock,
    files,
    hold,
    identity,
    lifecycle,
    name,
    offsets,
    onClosed,
    producers,
    progress,
    reader,
    replicaFile,
    segments,
    space,
    transactional,
    transactions,
    truncator,
    tunables,
    writer,
  });
  const log = Object.assign(core, {
    ...methodsOf(writer, 'flush', 'sync'),
    ...methodsOf(reader, 'read', 'findTime', 'findLargestTime'),
    ...methodsOf(truncator, 'truncate', 'restartAt', 'skipDamaged'),
    ...methodsOf(progress, 'allowCompaction', 'allowTombstoneRemoval'),
    ...methodsOf(compaction, 'compactSoon'),
    ...methodsOf(offsets, 'advanceStart'),
    ...methodsOf(producers, 'lastBatches'),
    ...methodsOf(transactional, 'raiseFormat', 'readStable'),
    ...methodsOf(transactions, 'exportSkipped', 'openTransaction', 'openTransactions'),
    ...methodsOf(replicaFile, 'saveReplicaState'),
  });

  if (recovered.changed) onChange();
  producers.join(offsets);
  appendTimes.fitTo(segments.summaries, clock.now());
  const upkeep = new Upkeep({ ...parts, checkpointer });
  return { log, upkeep, compaction, scrubber: new Scrubber({ ...parts, access }), producers, checkpointer, lifecycle };
}

/** So that a call which is one part's alone goes straight to it. */
function methodsOf<Part extends Record<Name, (...args: never[]) => unknown>, Name extends string>(
  part: Part,
  ...names: Name[]
): Pick<Part, Name> {
  return Object.fromEntries(names.map((name) => [name, part[name].bind(part)])) as unknown as Pick<Part, Name>;
}
