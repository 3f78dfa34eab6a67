import 'reflect-metadata';
import { KeyObject, webcrypto } from 'node:crypto';
import * as x509 from '@peculiar/x509';
import { issueCertificate } from '../../access/certificates.ts';
import { DAY } from '../../crds/units.ts';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
let count = 0;

/** A CA built as those behind ACME are: a root, and an intermediate that signs. */
export async function acmeAuthority(now = Date.now(), intermediateMs = 365 * DAY) {
  const newKeys = () => webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
  const [rootKeys, keys] = await Promise.all([newKeys(), newKeys()]);
  const issuer = `CN=Root ${++count}`;
  const sign = async (subject: string, publicKey: webcrypto.CryptoKey, lifetimeMs: number) => {
    const certificate = await x509.X509CertificateGenerator.create({
      ...{ subject, issuer, publicKey, signingKey: rootKeys.privateKey, signingAlgorithm: ALGORITHM },
      ...{ notBefore: new Date(now - DAY), notAfter: new Date(now + lifetimeMs) },
      extensions: [new x509.BasicConstraintsExtension(true, undefined, true)],
    });
    return `${certificate.toString('pem')}\n`;
  };
  const root = await sign(issuer, rootKeys.publicKey, 3650 * DAY);
  const intermediate = await sign(`CN=Intermediate ${count}`, keys.publicKey, intermediateMs);
  const signer = {
    cert: intermediate,
    key: KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }) as string,
  };
  return {
    root,
    intermediate,
    /** The entries of a Secret, with the intermediate after the certificate, and no `ca.crt`. */
    async issue(names: string[], lifetimeMs = 90 * DAY, from = now) {
      const { cert, key } = await issueCertificate(signer, names, lifetimeMs, from);
      return { 'tls.crt': cert + intermediate, 'tls.key': key };
    },
  };
}
