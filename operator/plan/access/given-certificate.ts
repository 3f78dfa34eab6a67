/** Judges a certificate that someone else keeps, and works out how clients can check it. */
import type { X509Certificate } from 'node:crypto';
import { rootCertificates } from 'node:tls';
import { covers, parsePair } from '../../../access/renewal.ts';
import { certificatesIn, isRoot, isSignedBy } from '../../../client/transport/node-trust.ts';
import { brokerHost } from '../../../crds/access.ts';
import type { TopicSpec } from '../../../crds/resolve.ts';
import type { Entries } from '../../../kube/fields.ts';
import type { SetIdentity } from '../steps.ts';
import { pairOf } from './secrets.ts';

export interface GivenCertificate {
  /** What clients are to trust. Absent: the public CAs. */
  readonly ca: string | undefined;
  /** The name that clients are to look for, if the certificate lacks those of the Services. */
  readonly serverName: string | undefined;
}

const SERVER_AUTH = '1.3.6.1.5.5.7.3.1';

let parsedRoots: X509Certificate[] | undefined;
const nodesRoots = (): X509Certificate[] => (parsedRoots ??= certificatesIn(rootCertificates.join('\n')));

/** Text is what is wrong, and follows "Secret NAME". */
export function judgeCertificate(
  entries: Entries,
  identity: SetIdentity,
  spec: TopicSpec,
  now: number,
  publicRoots = nodesRoots,
): GivenCertificate | string {
  const leaf = parsePair(pairOf(entries));
  const [sent, given] = [readable(entries['tls.crt']), readable(entries['ca.crt'])];
  if (!leaf || !sent) return 'does not hold a certificate in tls.crt and its key in tls.key.';
  if (!given) return 'has a ca.crt that is not a certificate in PEM. Correct it, or leave it out.';
  if (Date.parse(leaf.validTo) <= now) return `holds a certificate that expired on ${leaf.validTo}. Renew it.`;
  if (Date.parse(leaf.validFrom) > now) return `holds a certificate that is not valid before ${leaf.validFrom}.`;
  if (leaf.keyUsage && !leaf.keyUsage.includes(SERVER_AUTH)) {
    return 'holds a certificate that is not for servers. Add "server auth" to its usages.';
  }

  const pool = [...sent, ...given];
  const path = pathFrom(
    leaf,
    pool.filter(({ validTo }) => Date.parse(validTo) > now),
  );
  const reaches = (anchors: readonly X509Certificate[]): boolean =>
    path.some((one) => anchors.some((anchor) => anchor.raw.equals(one.raw) || isSignedBy(one, anchor)));
  const isPublic = (): boolean => reaches(publicRoots());
  const lapsed = pool.find((one) => !path.includes(one) && path.some((issued) => isSignedBy(issued, one)));
  if (lapsed && !path.some(isRoot) && !isPublic()) {
    return `holds a certificate whose issuer's own expired on ${lapsed.validTo}. Renew both.`;
  }
  if (given.length > 0 && !reaches(given)) {
    return 'has a ca.crt that did not issue tls.crt. Correct it, or add the intermediate certificates to tls.crt.';
  }

  const naming = serverNameOf(leaf, identity, spec);
  if (typeof naming === 'string') return naming;
  // A pod keeps its environment, and a public CA changes its intermediates at will.
  if (!given.some(isRoot) && isPublic()) return { ...naming, ca: undefined };
  return { ...naming, ca: given.length > 0 ? entries['ca.crt'] : String(path.at(-1)) };
}

/** Empty for blank text, and `undefined` for any other that is not certificates. */
export function readable(pem = ''): X509Certificate[] | undefined {
  try {
    const found = certificatesIn(pem);
    return found.length > 0 || pem.trim() === '' ? found : undefined;
  } catch {
    return undefined;
  }
}

/** The leaf and all that vouches for it, nearest first. A cross-signed CA has more than one issuer. */
function pathFrom(leaf: X509Certificate, pool: readonly X509Certificate[]): X509Certificate[] {
  const path = new Set([leaf]);
  for (const certificate of path) for (const issuer of pool) if (isSignedBy(certificate, issuer)) path.add(issuer);
  return [...path];
}

function serverNameOf(
  leaf: X509Certificate,
  { namespace, set }: SetIdentity,
  { access, brokers }: TopicSpec,
): Pick<GivenCertificate, 'serverName'> | string {
  const needed = [`${set}.${namespace}.svc`, brokerHost(namespace, set, '*')];
  if (needed.every((host) => covers(leaf, host))) return { serverName: undefined };
  const names = [...(leaf.subjectAltName ?? '').matchAll(/(?:^|, )DNS:([^,"]+)/g)].map(([, name]) => name!);
  const serverName = [...(access?.hosts ?? []), ...names.map((name) => name.replace(/^\*/, set))].find((name) =>
    covers(leaf, name),
  );
  const lacking = `holds a certificate that does not cover ${needed.join(' and ')}. Add them to its DNS names`;
  // One with some names of the cluster was meant to have these, or is another broker set's.
  if (serverName === undefined || names.some((name) => /\.svc(\.|$)/.test(name))) return `${lacking}.`;
  if (brokers?.kafka) return `${lacking}, or turn brokers.kafka off: Kafka's clients check the name of each broker.`;
  return { serverName };
}
