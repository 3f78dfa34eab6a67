import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';

const KIB = 1024;

/** What things cost in memory, on the heap and off it, beside the bytes that they carry. The overload suite checks them. */
export const PRICES = {
  /** With room for one small request. */
  connection: 12 * KIB,
  tls: 56 * KIB,
  largeTlsWrites: 384 * KIB,
  /** A request that waits, such as a fetch at the end of its partition. */
  request: 3 * KIB,
  /** A request whose reply lists topics, partitions or groups. */
  listing: 256 * KIB,
  /** An item of a decoded Kafka request, with its part of the answer. */
  kafkaItem: 512,
  kafkaWrite: 2 * KIB,
  jsonValue: 96,
  /** A JSON message, and a record in one, until it is stored. */
  jsonMessage: 2 * KIB,
  jsonRecord: 512,
  /** The client that serves one token's JSON requests. */
  innerClient: 48 * KIB,
  /** For each partition: what a client knows of it, a producer's state, a shared tail, and a reader's offset. */
  viewedPartition: 512,
  writtenPartition: 1536,
  tail: 6 * KIB,
  readPartition: 24,
  groupMember: 16 * KIB,
  groupPartition: 2 * KIB,
};

/** The request that opened it is kept for as long as it lasts. */
export function connectionPrice(socket: Socket, request?: IncomingMessage): number {
  const headerBytes = request?.rawHeaders.reduce((sum, text) => sum + text.length + 24, request.url?.length ?? 0) ?? 0;
  return PRICES.connection + ('encrypted' in socket ? PRICES.tls : 0) + 2 * headerBytes;
}

const [QUOTE, BACKSLASH, COMMA, BRACKET, BRACE, NEWLINE] = Buffer.from('"\\,[{\n');

/** Roughly: each value follows a comma, an opening bracket or a line end that is not inside a string. */
export function countJsonValues(json: Uint8Array): number {
  let count = 0;
  let inString = false;
  for (let at = 0; at < json.length; at++) {
    const byte = json[at];
    if (byte === QUOTE) inString = !inString;
    else if (inString) at += byte === BACKSLASH ? 1 : 0;
    else if (byte === COMMA || byte === BRACKET || byte === BRACE || byte === NEWLINE) count++;
  }
  return count;
}

/** Of parsing: the text at two bytes a character, the strings in it, and an object for each value. */
export function jsonPrice(bytes: number, values: number): number {
  return 3 * bytes + PRICES.jsonValue * values;
}
