/** Every error code, and whether the same request may succeed if it is sent again. */
const RETRIABLE = {
  // The request itself is wrong.
  BAD_REQUEST: false,
  UNSUPPORTED: false,
  INVALID_ARGUMENT: false,
  INVALID_CONFIG: false,
  INVALID_RECORD: false,
  INVALID_BATCH: false,
  INVALID_TIMESTAMP: false,
  KEY_REQUIRED: false,
  TOO_LARGE: false,
  UNSUPPORTED_CODEC: false,
  UNAUTHENTICATED: false,
  FORBIDDEN: false,
  // The topic, or the place in it.
  UNKNOWN_TOPIC: false,
  UNKNOWN_PARTITION: false,
  TOPIC_REPLACED: false,
  TOPIC_EXISTS: false,
  POLICY_VIOLATION: false,
  OFFSET_EXPIRED: false,
  OFFSET_OUT_OF_RANGE: false,
  OFFSET_CONFLICT: false,
  // Idempotent producers.
  UNKNOWN_PRODUCER: false,
  OUT_OF_SEQUENCE: false,
  PRODUCER_FENCED: false,
  // Transactions.
  CONCURRENT_TRANSACTIONS: true,
  INVALID_TRANSACTION_STATE: false,
  TRANSACTION_ABORTED: false,
  TRANSACTION_UNKNOWN: false,

  // Leadership and replication.
  NOT_LEADER: true,
  LEADER_NOT_READY: true,
  NOT_ENOUGH_REPLICAS: true,
  STORE_UNAVAILABLE: true,
  /** The records are in a bucket that cannot be used for now. Details: `reason`. */
  ARCHIVE_UNAVAILABLE: true,
  RECOVERY_REFUSED: false,
  // Storage.
  CORRUPT_BATCH: true,
  DATA_DAMAGED: false,
  DISK_FULL: true,
  STORAGE_FAILED: true,
  DATA_LOCKED: false,
  DATA_MISMATCH: false,
  // Groups.
  UNKNOWN_GROUP: false,
  MEMBER_FENCED: false,
  GROUP_ACTIVE: false,
  WORK_FAILED: false,
  // Connections and lifetimes.
  CONNECTION_REFUSED: true,
  CONNECTION_LOST: true,
  TIMEOUT: true,
  OVERLOADED: true,
  SHUTTING_DOWN: true,
  CLOSED: false,
  INTERNAL: false,
} as const;

export type ErrorCode = keyof typeof RETRIABLE;

/** The values behind a message, for programs: offsets, limits, the leader's number. */
export type ErrorDetails = Readonly<Record<string, string | number | boolean | null>>;

export interface ErrorOptions {
  details?: ErrorDetails;
  cause?: unknown;
  /** Set for an error that came over the wire, whose code may be newer than this release. */
  retriable?: boolean;
}

/** `code` is stable, for programs. `message` gives people the cause, the values and the fix. */
export class LogtopicError extends Error {
  override readonly name = 'LogtopicError';
  readonly code: ErrorCode;
  readonly retriable: boolean;
  readonly details: ErrorDetails;

  constructor(code: ErrorCode, message: string, options: ErrorOptions = {}) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    this.retriable = options.retriable ?? RETRIABLE[code];
    this.details = options.details ?? {};
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is LogtopicError {
  return error instanceof LogtopicError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  if (error instanceof Error) return error.message;
  // An object without a prototype has no text.
  return typeof error === 'object' && error && !('toString' in error) ? 'an object' : String(error);
}

export function toLogtopicError(error: unknown): LogtopicError {
  if (error instanceof LogtopicError) return error;
  return new LogtopicError('INTERNAL', `Unexpected failure: ${messageOf(error)}. Please report it.`, { cause: error });
}
