/** A broker set's certificate: from a CA of its own, or from a Secret that someone else keeps. */
import { X509Certificate } from 'node:crypto';
import { issueCa, issueCertificate } from '../../../access/certificates.ts';
import { CA_LIFETIME_MS, covers, parsePair, renewsAt, whyRenew } from '../../../access/renewal.ts';
import { certificatesIn } from '../../../client/transport/node-trust.ts';
import { setHosts } from '../../../crds/access.ts';
import type { PublishedTls } from '../../../crds/access.ts';
import { certificateLifetimeMs } from '../../../crds/resolve-access.ts';
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import { entriesOf } from '../../../kube/fields.ts';
import type { Entries } from '../../../kube/fields.ts';
import { digest } from '../../names.ts';
import { judgeCertificate, readable } from './given-certificate.ts';
import { clashOf, ensureSecret, pairOf, TLS_TYPE } from './secrets.ts';
import type { Secrets, SecretsInput } from './secrets.ts';
import type { Note, Step } from '../steps.ts';

export interface TlsPlan {
  /** The CA first, so that no certificate is ever stored whose CA was not. */
  readonly stages: readonly (readonly Step[])[];
  /** What brokers are to use. Absent without TLS. */
  readonly published?: PublishedTls | undefined;
  /** What clients are to trust. Absent: the public CAs. */
  readonly ca?: string | undefined;
  /** Milliseconds since 1970. */
  readonly renewsAt?: number;
}

export interface BrokerTrust {
  readonly ca: string;
  readonly serverName: string | undefined;
}

const caName = (set: string): string => `${set}-broker-ca`;
const certificateName = (set: string): string => `${set}-broker-tls`;

export function tlsSecretNames(set: string, host: ResolvedTopic): string[] {
  const { enabled, secretName } = host.spec.access?.tls ?? {};
  if (!enabled) return [];
  return secretName === undefined ? [caName(set), certificateName(set)] : [secretName];
}

function publish(secret: string, entries: Entries): PublishedTls {
  return { secret, digest: digest(`${entries['tls.crt']}${entries['ca.crt'] || undefined}`) };
}

/** What the operator checks the brokers against: what they were last told to serve, or what a new pod would read. */
export function trustOf({ secret, chain, serverName }: PublishedTls, secrets: Secrets): BrokerTrust {
  const entries = entriesOf(secrets.get(secret));
  const known = [chain, entries['tls.crt'], entries['ca.crt']].flatMap((pem) => readable(pem) ?? []);
  return { ca: known.join(''), serverName };
}

/** A Note says why the certificate that the spec asks for cannot be had. */
export async function planTls(input: SecretsInput, externalHost?: string): Promise<TlsPlan | Note> {
  const { enabled, secretName } = input.host.spec.access?.tls ?? {};
  if (!enabled) return { stages: [] };
  return secretName === undefined ? planOwn(input, externalHost) : planGiven(input, secretName, externalHost);
}

function planGiven(
  { identity, host, secrets, now }: SecretsInput,
  name: string,
  externalHost?: string,
): TlsPlan | Note {
  const unusable = (why: string): Note => ({ reason: 'CertificateUnusable', message: `Secret ${name} ${why}` });
  const secret = secrets.get(name);
  if (!secret) return unusable('does not exist yet. Create it, or remove access.tls.secretName.');
  // Brokers are let read it, so a topic must not be able to name just any Secret.
  if (secret.type !== TLS_TYPE) return unusable(`is not of the type ${TLS_TYPE}.`);
  const entries = entriesOf(secret);
  const judged = judgeCertificate(entries, identity, host.spec, now);
  if (typeof judged === 'string') return unusable(judged);
  if (externalHost !== undefined && !covers(parsePair(pairOf(entries))!, externalHost)) {
    return unusable(
      `holds a certificate that does not cover ${externalHost}, the host of brokers.external. Add it to its names.`,
    );
  }
  // Only the certificates: tls.crt may hold the key as well.
  const chain = certificatesIn(entries['tls.crt']).join('');
  return { stages: [], published: { ...publish(name, entries), chain, serverName: judged.serverName }, ca: judged.ca };
}

async function planOwn({ identity, host, secrets, now }: SecretsInput, externalHost?: string): Promise<TlsPlan | Note> {
  const { namespace, set } = identity;
  const clash = clashOf(secrets, set, tlsSecretNames(set, host));
  if (clash) return clash;
  const event = (reason: string, message: string): Step['event'] => ({ topic: host.objectName, reason, message });

  const storedCa = pairOf(entriesOf(secrets.get(caName(set))));
  const parsedCa = parsePair(storedCa);
  const caIsGood = parsedCa !== undefined && now < renewsAt(parsedCa, CA_LIFETIME_MS);
  const ca = caIsGood ? storedCa : await issueCa(now, parsedCa && storedCa);

  const stored = pairOf(entriesOf(secrets.get(certificateName(set))));
  const names = [
    ...new Set([
      ...setHosts(namespace, set),
      'localhost',
      '127.0.0.1',
      ...(host.spec.access?.hosts ?? []),
      externalHost ?? 'localhost',
    ]),
  ];
  const lifetimeMs = certificateLifetimeMs(host.spec.access);
  const why = whyRenew(stored, { ca: new X509Certificate(ca.cert), names, lifetimeMs, now });
  const pair = why === undefined ? stored : await issueCertificate(ca, names, lifetimeMs, now);
  const entries = { 'tls.crt': pair.cert, 'tls.key': pair.key, 'ca.crt': ca.cert };

  const stages = [
    ensureSecret(secrets, identity, {
      name: caName(set),
      type: TLS_TYPE,
      entries: { 'tls.crt': ca.cert, 'tls.key': ca.key },
      event: caIsGood ? undefined : event('CaRenewed', "The CA's certificate was renewed."),
    }),
    ensureSecret(secrets, identity, {
      name: certificateName(set),
      type: TLS_TYPE,
      entries,
      event: why ? event('CertificateRenewed', `The brokers have a new certificate, since ${why}.`) : undefined,
    }),
  ];
  return {
    stages,
    published: publish(certificateName(set), entries),
    ca: ca.cert,
    renewsAt: renewsAt(new X509Certificate(pair.cert), lifetimeMs),
  };
}
