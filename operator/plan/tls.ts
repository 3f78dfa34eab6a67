/** A broker set's certificate: from a CA of its own, or from a Secret that someone else keeps. */
import { X509Certificate } from 'node:crypto';
import { issueCa, issueCertificate } from '../../access/certificates.ts';
import { CA_LIFETIME_MS, covers, parsePair, renewsAt, whyRenew } from '../../access/renewal.ts';
import type { KeyPair } from '../../access/renewal.ts';
import { brokerHost, setHosts } from '../../crds/access.ts';
import type { PublishedAccess } from '../../crds/access.ts';
import { certificateLifetimeMs } from '../../crds/resolve-access.ts';
import type { ResolvedTopic } from '../../crds/resolve.ts';
import { digest } from '../names.ts';
import type { SetIdentity } from './manifests.ts';
import { clashOf, ensureSecret, entriesOf, TLS_TYPE } from './secrets.ts';
import type { Entries, Secrets } from './secrets.ts';
import type { Note, Step } from './steps.ts';

export interface TlsPlan {
  /** The CA first, so that no certificate is ever stored whose CA was not. */
  readonly stages: readonly (readonly Step[])[];
  /** What brokers are to use. Absent without TLS. */
  readonly published?: PublishedAccess['tls'];
  /** What clients are to trust. Absent: the public CAs. */
  readonly ca?: string | undefined;
  /** Milliseconds since 1970. */
  readonly renewsAt?: number;
}

interface TlsInput {
  readonly identity: SetIdentity;
  readonly host: ResolvedTopic;
  readonly secrets: Secrets;
  readonly now: number;
}

const caName = (set: string): string => `${set}-broker-ca`;
const certificateName = (set: string): string => `${set}-broker-tls`;

export function tlsSecretNames(set: string, host: ResolvedTopic): string[] {
  const { enabled, secretName } = host.spec.access?.tls ?? {};
  if (!enabled) return [];
  return secretName === undefined ? [caName(set), certificateName(set)] : [secretName];
}

function pairOf(entries: Entries): KeyPair {
  return { cert: entries['tls.crt'] ?? '', key: entries['tls.key'] ?? '' };
}

function publish(secret: string, entries: Entries): Pick<TlsPlan, 'published' | 'ca'> {
  const ca = entries['ca.crt'] || undefined;
  return { published: { secret, digest: digest(`${entries['tls.crt']}${ca}`) }, ca };
}

/** A Note says why the certificate that the spec asks for cannot be had. */
export async function planTls(input: TlsInput): Promise<TlsPlan | Note> {
  const { enabled, secretName } = input.host.spec.access?.tls ?? {};
  if (!enabled) return { stages: [] };
  return secretName === undefined ? planOwn(input) : planGiven(input, secretName);
}

function planGiven({ identity: { namespace, set }, secrets, now }: TlsInput, name: string): TlsPlan | Note {
  const unusable = (why: string): Note => ({ reason: 'CertificateUnusable', message: `Secret ${name} ${why}` });
  const secret = secrets.get(name);
  if (!secret) return unusable('does not exist yet. Create it, or remove access.tls.secretName.');
  // Brokers are let read it, so a topic must not be able to name just any Secret.
  if (secret.type !== TLS_TYPE) return unusable(`is not of the type ${TLS_TYPE}.`);
  const entries = entriesOf(secret);
  const certificate = parsePair(pairOf(entries));
  if (!certificate) return unusable('does not hold a certificate in tls.crt and its key in tls.key.');
  if (Date.parse(certificate.validTo) <= now)
    return unusable(`holds a certificate that expired on ${certificate.validTo}.`);
  const needed = [`${set}.${namespace}.svc`, brokerHost(namespace, set, '*')];
  if (needed.every((host) => covers(certificate, host))) return { stages: [], ...publish(name, entries) };
  return unusable(`holds a certificate that does not cover ${needed.join(' and ')}. Add them to its DNS names.`);
}

async function planOwn({ identity, host, secrets, now }: TlsInput): Promise<TlsPlan | Note> {
  const { namespace, set } = identity;
  const clash = clashOf(secrets, set, tlsSecretNames(set, host));
  if (clash) return clash;
  const event = (reason: string, message: string): Step['event'] => ({ topic: host.name, reason, message });

  const storedCa = pairOf(entriesOf(secrets.get(caName(set))));
  const parsedCa = parsePair(storedCa);
  const caIsGood = parsedCa !== undefined && now < renewsAt(parsedCa, CA_LIFETIME_MS);
  const ca = caIsGood ? storedCa : await issueCa(now, parsedCa && storedCa);

  const stored = pairOf(entriesOf(secrets.get(certificateName(set))));
  const names = [
    ...new Set([...setHosts(namespace, set), 'localhost', '127.0.0.1', ...(host.spec.access?.hosts ?? [])]),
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
      event:
        why === undefined
          ? undefined
          : event('CertificateRenewed', `The brokers have a new certificate, since ${why}.`),
    }),
  ];
  return {
    stages,
    ...publish(certificateName(set), entries),
    renewsAt: renewsAt(new X509Certificate(pair.cert), lifetimeMs),
  };
}
