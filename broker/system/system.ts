import type { Clock } from '../../util/clock.ts';
import type { Disk } from './disk.ts';

type LogLine = (fields: object, message: string) => void;

/** The part of pino that the broker uses. Messages are constant; users' text goes in the fields. */
export interface Logger {
  debug: LogLine;
  info: LogLine;
  warn: LogLine;
  error: LogLine;
}

/** Everything from outside that the log, replication and groups depend on. */
export interface System {
  readonly disk: Disk;
  readonly clock: Clock;
  readonly logger: Logger;
  /** Uniform in [0, 1). */
  readonly random: () => number;
  /** Changes when the host restarts, and with it the page cache. */
  readonly bootId: string;
}
