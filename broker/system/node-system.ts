import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { pino } from 'pino';
import { systemClock } from '../../util/clock.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { nodeDisk } from './node-disk.ts';
import type { Logger, System } from './system.ts';

const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

export interface LoggerOptions {
  /** Wins over LOGTOPIC_LOG_LEVEL. */
  readonly level?: LogLevel | undefined;
  /** Applies when neither `level` nor LOGTOPIC_LOG_LEVEL is set. */
  readonly defaultLevel?: LogLevel;
  /** Added to every line. */
  readonly fields?: object;
}

/** JSON lines on standard error, written at once so that a crash loses none. */
export function createLogger({ level, defaultLevel = 'info', fields = {} }: LoggerOptions = {}): Logger {
  const chosen = level ?? (process.env.LOGTOPIC_LOG_LEVEL || defaultLevel);
  if (!(LOG_LEVELS as readonly string[]).includes(chosen)) {
    throw new LogtopicError(
      'INVALID_CONFIG',
      `The log level is ${JSON.stringify(chosen)}. Set LOGTOPIC_LOG_LEVEL to one of ${LOG_LEVELS.join(', ')}.`,
    );
  }
  const destination = pino.destination({ fd: 2, sync: true, maxLength: 1024 * 1024 });
  // A log that cannot be written, say on a full disk, must not stop the broker.
  destination.on('error', () => {});
  return pino(
    {
      level: chosen,
      base: { ...fields },
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { error: pino.stdSerializers.err },
    },
    destination,
  );
}

function readBootId(): string {
  try {
    const id =
      process.platform === 'darwin'
        ? execFileSync('/usr/sbin/sysctl', ['-n', 'kern.bootsessionuuid'], { encoding: 'utf8' })
        : readFileSync('/proc/sys/kernel/random/boot_id', 'utf8');
    return id.trim() || randomUUID();
  } catch {
    // Taking every start for a new boot is the safe mistake: the replica is only checked against its peers.
    return randomUUID();
  }
}

export function nodeSystem(logger: Logger = createLogger()): System {
  return { disk: nodeDisk, clock: systemClock, logger, random: Math.random, bootId: readBootId() };
}
