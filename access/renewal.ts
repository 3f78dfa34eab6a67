/** Decides when a certificate must be replaced. */
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { DAY, HOUR } from '../crds/units.ts';

/** In PEM. */
export interface KeyPair {
  readonly cert: string;
  readonly key: string;
}

export const CA_LIFETIME_MS = 3650 * DAY;
/** Certificates start this long before they are made, for clocks that are behind. */
export const BACKDATE_MS = HOUR;

/** `undefined` unless it is a certificate with its own key. */
export function parsePair({ cert, key }: KeyPair): X509Certificate | undefined {
  try {
    const parsed = new X509Certificate(cert);
    return parsed.checkPrivateKey(createPrivateKey(key)) ? parsed : undefined;
  } catch {
    return undefined;
  }
}

/** With a third of the lifetime left, so that an operator that is down for a while does no harm. */
export function renewsAt(certificate: X509Certificate, lifetimeMs: number): number {
  return Date.parse(certificate.validTo) - lifetimeMs / 3;
}

export function covers(certificate: X509Certificate, name: string): boolean {
  if (isIP(name)) return certificate.checkIP(name) !== undefined;
  return certificate.checkHost(name.replace(/^\*/, 'any'), { subject: 'never' }) !== undefined;
}

export interface Wanted {
  readonly ca: X509Certificate;
  readonly names: readonly string[];
  readonly lifetimeMs: number;
  readonly now: number;
}

/** Why a new certificate is needed, if one is. */
export function whyRenew(pair: KeyPair | undefined, { ca, names, lifetimeMs, now }: Wanted): string | undefined {
  const certificate = pair && parsePair(pair);
  if (!certificate) return 'there was none';
  if (!certificate.verify(ca.publicKey)) return 'the CA has changed';
  const count = certificate.subjectAltName?.split(', ').length;
  if (count !== names.length || !names.every((name) => covers(certificate, name))) return 'the names have changed';
  const spanMs = Date.parse(certificate.validTo) - Date.parse(certificate.validFrom) - BACKDATE_MS;
  // A certificate states whole seconds.
  if (Math.abs(spanMs - lifetimeMs) > 2_000) return 'the lifetime has changed';
  return now >= renewsAt(certificate, lifetimeMs) ? 'the last one was near its end' : undefined;
}
