import { existsSync, readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import tls from 'node:tls';
import { messageOf } from '../../protocol/errors.ts';
import { invalid } from './files.ts';
import type { ClusterEntry } from './files.ts';

/** Where Debian's and Red Hat's families keep theirs, for a Node that cannot ask the system. */
const BUNDLES = ['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt'];

export function readField(field: string, file: string): string {
  try {
    return readFileSync(file, 'utf8');
  } catch (cause) {
    throw invalid(`Cannot read the kubeconfig's ${field}: ${messageOf(cause)}.`, cause);
  }
}

/** From the file that `field` names, or from `field`-data. */
export function pemOf<F extends string>(
  field: F,
  entry: Partial<Record<F | `${F}-data`, string | undefined>>,
): string | undefined {
  const [file, data] = [entry[field], entry[`${field}-data`]];
  if (file && data) throw invalid(`Both ${field} and ${field}-data are given. Remove one.`);
  return file ? readField(field, file) : data ? Buffer.from(data, 'base64').toString() : undefined;
}

/** kubectl trusts what the system does, such as a company's CA, and Node by itself does not. */
export function systemCas(env: NodeJS.ProcessEnv): string[] {
  const files = [env.SSL_CERT_FILE || BUNDLES.find(existsSync), env.NODE_EXTRA_CA_CERTS];
  const stored = (tls as { getCACertificates?: (kind: string) => string[] }).getCACertificates?.('system') ?? [];
  return [
    ...tls.rootCertificates,
    ...stored,
    ...files.flatMap((file) => (file && existsSync(file) ? readFileSync(file, 'utf8') : [])),
  ];
}

/** How the server at `host` is checked. */
export function trustOf(cluster: ClusterEntry, host: string, env: NodeJS.ProcessEnv): tls.ConnectionOptions {
  const ca = pemOf('certificate-authority', cluster);
  const insecure = cluster['insecure-skip-tls-verify'] ?? false;
  if (ca && insecure) throw invalid('Both a certificate-authority and insecure-skip-tls-verify are given. Remove one.');
  const name = cluster['tls-server-name'] || host;
  return {
    ...(insecure ? { rejectUnauthorized: false } : { ca: ca ?? systemCas(env), allowPartialTrustChain: true }),
    // An address may not be sent as a server name, so it is checked apart.
    ...(isIP(name)
      ? { servername: '', checkServerIdentity: (_, certificate) => tls.checkServerIdentity(name, certificate) }
      : { servername: name }),
  };
}
