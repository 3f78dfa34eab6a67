import { toLogtopicError } from '../../protocol/errors.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import { backoffMs } from '../../util/backoff.ts';
import { sleep } from '../../util/clock.ts';
import type { System } from '../system/system.ts';

const LONGEST_PAUSES = 8;

interface Work {
  readonly system: Pick<System, 'clock' | 'logger' | 'random'>;
  readonly partition: string;
  /** For the log. */
  readonly what: string;
  readonly ended: AbortSignal;
  readonly pauseMs: () => number;
  /** Says whether there may be more to do at once, or `done` if there never will be. */
  readonly round: () => Promise<boolean | 'done'>;
}

/** Does a leader's background work in rounds until the leadership ends, and keeps why the last one failed. */
export class Rounds {
  problem: LogtopicError | undefined;
  #running = false;
  readonly #work: Work;

  constructor(work: Work) {
    this.#work = work;
  }

  start(): void {
    if (this.#running) return;
    this.#running = true;
    // It rejects only when the leadership ends.
    this.#run().catch(() => undefined);
  }

  async #run(): Promise<void> {
    const { system, partition, what, ended, pauseMs, round } = this.#work;
    const { clock, logger, random } = system;
    for (let failures = 0, waitMs = 0; ;) {
      await sleep(clock, waitMs, ended);
      try {
        const more = await round();
        if (this.problem) logger.info({ partition }, `can ${what} again`);
        [this.problem, failures, waitMs] = [undefined, 0, more ? 0 : pauseMs()];
        if (more === 'done') return void (this.#running = false);
      } catch (cause) {
        ended.throwIfAborted();
        const error = toLogtopicError(cause);
        if (error.message !== this.problem?.message) logger.warn({ partition, error: error.message }, `cannot ${what}`);
        this.problem = error;
        waitMs = backoffMs(failures++, pauseMs() / 4, LONGEST_PAUSES * pauseMs(), random);
      }
    }
  }
}
