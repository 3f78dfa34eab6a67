import { readUint32, writeInt32 } from './bytes.ts';
import { LogtopicError, messageOf } from './errors.ts';
import type { ErrorCode } from './errors.ts';
import { boolean, check, object, text } from './messages/shape.ts';

/**
 * One binary WebSocket message of `/v1/wire`, big-endian:
 *
 *     kind: u8 | id: u32 | header size: u32 | header: a JSON object in UTF-8 | payload: the rest
 *
 * The caller picks the id, and the answer repeats it. A request's header names its operation in `op`.
 */
export const WIRE_PATH = '/v1/wire';
export const Kind = { request: 1, reply: 2, error: 3, cancel: 4 } as const;
export type Kind = (typeof Kind)[keyof typeof Kind];

export const PREFIX_BYTES = 9;
export const MAX_HEADER_BYTES = 8 * 1024 * 1024;
/** The most that a topic's `maxBatchSize` may be. */
export const MAX_BATCH_BYTES = 16 * 1024 * 1024;
export const MAX_MESSAGE_BYTES = PREFIX_BYTES + MAX_HEADER_BYTES + MAX_BATCH_BYTES;
/** Unanswered requests on one connection. Beyond it, a broker answers OVERLOADED. */
export const MAX_OPEN_REQUESTS = 16_384;

export interface Frame {
  readonly kind: Kind;
  readonly id: number;
  readonly header: Readonly<Record<string, unknown>>;
  /** A view of the message, not a copy. */
  readonly payload: Uint8Array;
}

const encoder = new TextEncoder();
const decoder = new TextDecoder('utf-8', { fatal: true });
const SLAB_BYTES = 32 * 1024;
let slab = new Uint8Array(0);
let slabUsed = 0;

/** Everything before the payload. */
export function encodeHead(kind: Kind, id: number, header: object): Uint8Array {
  const json = JSON.stringify(header);
  const most = PREFIX_BYTES + 3 * json.length;
  // Heads share slabs, since a buffer of its own costs more than the encoding.
  if (slabUsed + most > slab.length) {
    slab = new Uint8Array(Math.max(SLAB_BYTES, most));
    slabUsed = 0;
  }
  const start = slabUsed;
  const { written } = encoder.encodeInto(json, slab.subarray(start + PREFIX_BYTES));
  slab[start] = kind;
  writeInt32(slab, start + 1, id);
  writeInt32(slab, start + 5, written);
  slabUsed += PREFIX_BYTES + written;
  return slab.subarray(start, slabUsed);
}

/** The id and the header's bytes, unchecked, for a reader that must weigh a message before it decodes it. */
export function peekFrame(message: Uint8Array): { id: number; header: Uint8Array } {
  return { id: readUint32(message, 1), header: message.subarray(PREFIX_BYTES, PREFIX_BYTES + readUint32(message, 5)) };
}

export function decodeFrame(message: Uint8Array, parse: (json: string) => unknown = JSON.parse): Frame {
  if (message.length < PREFIX_BYTES) throw malformed(`it has ${message.length} bytes, fewer than its prefix`);
  const kind = message[0] as Kind;
  if (kind < Kind.request || kind > Kind.cancel) throw malformed(`its kind is ${kind}`);
  const headerBytes = readUint32(message, 5);
  const end = PREFIX_BYTES + headerBytes;
  if (headerBytes > MAX_HEADER_BYTES || end > message.length) {
    throw malformed(`its header claims ${headerBytes} of ${message.length} bytes (the limit is ${MAX_HEADER_BYTES})`);
  }
  let header: unknown;
  try {
    header = parse(decoder.decode(message.subarray(PREFIX_BYTES, end)));
  } catch (error) {
    throw malformed(`its header is not JSON in UTF-8 (${messageOf(error)})`);
  }
  if (typeof header !== 'object' || header === null || Array.isArray(header)) {
    throw malformed('its header is not an object');
  }
  return { kind, id: readUint32(message, 1), header: header as Frame['header'], payload: message.subarray(end) };
}

export function encodeError(id: number, { code, message, retriable, details }: LogtopicError): Uint8Array {
  return encodeHead(Kind.error, id, { code, message, retriable, details });
}

const errorShape = object({ code: text(64), message: text(100_000), retriable: boolean, details: object({}) });

export function decodeError(header: unknown): LogtopicError {
  const { code, message, retriable, details } = check(errorShape, header, 'error');
  return new LogtopicError(code as ErrorCode, message, { retriable, details });
}

function malformed(reason: string): LogtopicError {
  return new LogtopicError('BAD_REQUEST', `Not a message of ${WIRE_PATH}: ${reason}.`);
}
