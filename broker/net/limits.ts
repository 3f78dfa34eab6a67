import { getHeapStatistics } from 'node:v8';

const KIB = 1024;
const MIB = 1024 * KIB;

/** Every bound on the listeners. docs/reference/limits.md states them for users. */
export const LIMITS = {
  /** All that callers can make the broker hold. A pod's heap is capped at half of its process allowance. */
  memoryBytes: Math.ceil((getHeapStatistics().heap_size_limit * 5) / 8 / MIB) * MIB,
  connections: 10_000,
  /** Sockets that have yet to show a good token. Each has `handshakeMs` to do so, in this many bytes of headers. */
  unauthenticatedSockets: 1024,
  headerBytes: 16 * KIB,
  /** Unanswered HTTP requests on one socket. */
  pipelinedRequests: 16,
  /** A text message on the JSON routes, or the body of a POST. */
  jsonMessageBytes: 16 * MIB,
  jsonMessageRecords: 100_000,
  /** How long the JSON routes retry a record, or a commit, before they answer TIMEOUT. */
  jsonTimeoutMs: 30_000,
  /** Received and not yet answered. Past either bound, the broker stops reading. */
  inboundBytesPerConnection: 16 * MIB,
  inboundBytes: 64 * MIB,
  /** A connection with nothing unanswered may always read this much, so that replicas and readers are never held up. */
  inboundReserveBytes: 256 * KIB,
  /** Replies waiting in memory for one connection. Past the first bound it is not read; past the second it is ended. */
  outboundPauseBytes: 1 * MIB,
  outboundBytes: 64 * MIB,
  /** In the place of `outboundPauseBytes` for a JSON reader, which always has more to send. */
  jsonReaderPauseBytes: 32 * KIB,
  /** JSON readers that may keep records in memory while they wait for their peers. */
  slowJsonReaders: 32,
  /** Time is counted in ticks, so that a broker that was frozen does not blame its peers. */
  tickMs: 1000,
  pingTicks: 15,
  /** A peer that sends nothing, not even a pong, or that takes none of what waits for it. */
  silenceTicks: 60,
  /** To finish a message while others wait for its memory. */
  lastTurnTicks: 10,
  /** For a request's headers, for reaching another broker, and for a close frame. */
  handshakeMs: 10_000,
  /**
   * Between HTTP requests. A proxy that sends a request just as the broker hangs up answers 502, so this outlasts the
   * time for which load balancers keep an idle connection: 60 s for most, and 600 s for Google's.
   */
  idleMs: 620_000,
  /** For a whole POST. */
  requestMs: 120_000,
};

/** For the last words on a connection that must end. */
export const CLOSING_MS = 1000;

export type Limits = Readonly<typeof LIMITS>;
