import type { LogtopicError } from './errors.ts';

/** One open connection that carries whole messages, in order. */
export interface Link {
  /** Sends `head` and `payload` as one message. It changes neither, and has copied both by the time it returns. */
  send(head: Uint8Array, payload?: Uint8Array): void;
  /** Ends the connection without waiting for the other side. No event follows. */
  close(): void;
}

export interface LinkEvents {
  /** The receiver owns the bytes: it may keep them, or give them back to the pool. */
  message(bytes: Uint8Array): void;
  /** Part of a message arrived. It shows that a slow connection is alive; a transport that cannot tell skips it. */
  progress(): void;
  closed(error: LogtopicError): void;
}

/** How connections are made: real WebSockets, or a simulated network. */
export interface Transport {
  /**
   * `url` is whole, such as `ws://host:9480/v1/wire?broker=2`. Rejects with CONNECTION_REFUSED when the host says
   * that nothing listens there, with CONNECTION_LOST for other network failures, and with the signal's reason.
   */
  connect(url: string, events: LinkEvents, signal: AbortSignal): Promise<Link>;
}
