import { LogtopicError, messageOf, toLogtopicError } from '../../../protocol/errors.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { sleep } from '../../../util/clock.ts';
import type { Leadership } from '../../partition/leadership.ts';
import type { System } from '../../system/system.ts';
import { checkpoint, CHECKPOINT_KEY, encode, recordsOf } from './format.ts';
import type { Batch, Entries } from './format.ts';
import { lastCheckpoint, replay } from './replay.ts';
import { Snapshots } from './snapshots.ts';

const RETRY_MS = 200;

export interface JournalOptions {
  readonly system: Pick<System, 'clock' | 'logger'>;
  /** What the map holds, as messages call it. */
  readonly contents: string;
  readonly leadership: Leadership;
  /** Aborts when the leadership ends or the broker stops. */
  readonly ended: AbortSignal;
}

/** A map's log, during one leadership of its partition. */
export class Journal {
  readonly #options: JournalOptions;
  readonly #snapshots: Snapshots;
  readonly entries: Entries;
  endOffset: number;
  version = 1;

  private constructor(options: JournalOptions, entries: Entries, from: number, endOffset: number) {
    this.#options = options;
    this.#snapshots = new Snapshots(entries, from);
    this.entries = entries;
    this.endOffset = endOffset;
  }

  /** Commits a record in this epoch, which settles what earlier leaders left, and loads all before it. */
  static async open(options: JournalOptions): Promise<Journal> {
    const { leadership, system, contents } = options;
    const { from, version } = await lastCheckpoint(leadership);
    const { baseOffset, endOffset } = await produce(options, [checkpoint({ version, from })]);
    const recent = await replay(leadership, from, baseOffset);
    const intact = recent.damaged.length === 0;
    const { entries, damaged } = intact ? recent : await replay(leadership, 0, baseOffset);
    entries.delete(CHECKPOINT_KEY);
    const journal = new Journal(options, entries, from, endOffset);
    journal.version = version;
    if (intact) return journal;
    system.logger.error({ damaged }, `the log of ${contents} is damaged; some may have older values`);
    journal.#snapshots.start(endOffset);
    return journal;
  }

  /** Writes the units and then the keys' present values, and returns once they are committed or the leadership has ended. */
  async write(units: readonly Batch[], keys: Set<string>, failed: (error: LogtopicError) => void): Promise<void> {
    const { system, contents, ended } = this.#options;
    const { from } = this.#snapshots;
    this.#snapshots.extend(keys, this.endOffset);
    const all = [...units, ...recordsOf(this.entries, keys).map((record) => [record])];
    for (const batch of encode(all, { version: this.version, from }, this.#snapshots.from)) {
      // A repeat does no harm: it sets the same values.
      for (let attempt = 0; !ended.aborted; attempt++) {
        try {
          this.endOffset = (await produce(this.#options, batch)).endOffset;
          break;
        } catch (cause) {
          if (ended.aborted) return;
          if (attempt === 0) system.logger.warn({ error: messageOf(cause) }, `cannot write ${contents}; trying again`);
          const { code, message } = toLogtopicError(cause);
          failed(new LogtopicError(code, `Cannot store ${contents}. ${message}`, { cause, retriable: true }));
          await sleep(system.clock, RETRY_MS, ended).catch(() => undefined);
        }
      }
    }
  }
}

/** Stamped anew each time: a stamp from a clock that has since been put back would be refused for ever. */
function produce({ leadership, system }: JournalOptions, batch: Batch): ReturnType<Leadership['produce']> {
  return leadership.produce(buildBatch(batch, { timestamp: Math.floor(system.clock.now()) }), 'all');
}
