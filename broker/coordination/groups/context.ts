import { LogtopicError } from '../../../protocol/errors.ts';
import type { ErrorCode } from '../../../protocol/errors.ts';
import type { Cancellation, Partitions } from '../../partition/leadership.ts';
import type { Meter } from '../../system/meter.ts';
import type { System } from '../../system/system.ts';
import type { UnstablePositions } from './offsets/unstable.ts';
import type { GroupMap } from './records.ts';
import type { Timers } from './timers.ts';

/** What all groups share during one leadership of the offsets partition. */
export interface GroupContext {
  readonly system: Pick<System, 'clock' | 'logger' | 'random'>;
  readonly meter: Pick<Meter, 'transactionEnded'>;
  readonly partitions: Partitions;
  readonly map: GroupMap;
  readonly timers: Timers;
  readonly unstable: UnstablePositions;
  readonly nextGeneration: () => string;
}

export interface Caller {
  /** The same object for every call on one connection. */
  readonly connection: object;
  readonly cancellation: Cancellation;
  /** For a subscription by pattern. Without it, the caller may read any topic. */
  readonly mayRead?: (group: string, topic: string) => boolean;
}

export function groupError(code: ErrorCode, group: string, message: string, details?: object): LogtopicError {
  return new LogtopicError(code, message, { details: { group, ...details } });
}

export function noRoom(group: string, reason: string): LogtopicError {
  return groupError('TOO_LARGE', group, `No room for group ${JSON.stringify(group)}: ${reason}`);
}
