import { createPrivateKey, X509Certificate } from 'node:crypto';
import type { Socket } from 'node:net';
import { checkServerIdentity, createSecureContext, TLSSocket } from 'node:tls';
import type { ConnectionOptions, SecureContext } from 'node:tls';
import { anchorsOf } from '../../client/transport/node-trust.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';

/** In PEM. `ca` is what the other brokers' certificates are checked against: see `anchorsOf`. */
export interface Certificate {
  readonly cert: string;
  readonly key: string;
  readonly ca?: string | undefined;
}

interface Loaded {
  readonly server: SecureContext;
  readonly client: ConnectionOptions;
  /** In milliseconds since 1970. */
  readonly validity: { readonly startsAt: number; readonly expiresAt: number };
}

/** The first byte of every TLS connection. */
const HANDSHAKE_RECORD = 0x16;

/** A broker's certificate as it is now. A new one serves new connections, and leaves the open ones alone. */
export class Tls {
  readonly #watchers = new Set<() => void>();
  #loaded: Loaded | undefined;

  get enabled(): boolean {
    return this.#loaded !== undefined;
  }

  /** For connecting to the other brokers. */
  get clientOptions(): ConnectionOptions | undefined {
    return this.#loaded?.client;
  }

  get validity(): Loaded['validity'] | undefined {
    return this.#loaded?.validity;
  }

  /** If it throws, the certificate before stays in use. */
  configure(certificate: Certificate | undefined): void {
    const wasEnabled = this.enabled;
    this.#loaded = certificate && load(certificate);
    if (this.enabled && !wasEnabled) for (const watcher of this.#watchers) watcher();
  }

  /** A listener then ends its connections, all of which are in the clear. */
  onEnabled(watcher: () => void): void {
    this.#watchers.add(watcher);
  }

  /** Calls `serve` with a secure socket on top of this one. A caller who starts in the clear goes to `refuse`. */
  accept(socket: Socket, serve: (socket: Socket) => void, refuse: (socket: Socket) => void = hangUp): void {
    socket.once('readable', () => {
      const first = socket.read() as Buffer | null;
      if (!first || !this.#loaded) return hangUp(socket);
      if (first[0] !== HANDSHAKE_RECORD) return refuse(socket);
      socket.unshift(first);
      const secured = new TLSSocket(socket, { isServer: true, secureContext: this.#loaded.server });
      secured.disableRenegotiation();
      secured.on('error', () => hangUp(secured));
      // Without a `tls.Server`, this is how a socket reports that its handshake is done.
      secured.once('secure', () => serve(secured));
    });
  }
}

function hangUp(socket: Socket): void {
  socket.destroy();
}

function load({ cert, key, ca }: Certificate): Loaded {
  try {
    const parsed = new X509Certificate(cert);
    if (!parsed.checkPrivateKey(createPrivateKey(key))) throw new Error('the key is not that of the certificate');
    return {
      server: createSecureContext({ cert, key, minVersion: 'TLSv1.2' }),
      client: {
        secureContext: createSecureContext({ ca: anchorsOf(cert, ca), allowPartialTrustChain: true }),
        // A trusted certificate with our own names is of our set, at whichever address it is met.
        checkServerIdentity: (host, peer) =>
          peer.subjectaltname && peer.subjectaltname === parsed.subjectAltName
            ? undefined
            : checkServerIdentity(host, peer),
      },
      validity: { startsAt: Date.parse(parsed.validFrom), expiresAt: Date.parse(parsed.validTo) },
    };
  } catch (cause) {
    const message = `Cannot use the TLS certificate: ${messageOf(cause)}. Give a certificate and its key, in PEM.`;
    throw new LogtopicError('INVALID_CONFIG', message, { cause });
  }
}
