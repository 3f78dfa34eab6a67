/** Whom to trust, for those who have a broker set's own certificate at hand. */
import { X509Certificate } from 'node:crypto';
import { rootCertificates } from 'node:tls';

/** Throws if one of them is malformed. */
export function certificatesIn(pem: string | undefined): X509Certificate[] {
  const blocks = pem?.match(/-----BEGIN [A-Z0-9 ]*CERTIFICATE-----[^-]*-----END [A-Z0-9 ]+-----/g) ?? [];
  return blocks.map((block) => new X509Certificate(block));
}

export function isSignedBy(certificate: X509Certificate, issuer: X509Certificate): boolean {
  return certificate.issuer === issuer.subject && certificate.verify(issuer.publicKey);
}

export function isRoot(certificate: X509Certificate): boolean {
  return isSignedBy(certificate, certificate);
}

/**
 * For use with `allowPartialTrustChain`. ACME gives no root, so the certificate's own chain stands in for one, and
 * the public roots cover a renewal from another intermediate.
 */
export function anchorsOf(cert: string, ca: string | undefined): string[] {
  const given = certificatesIn(ca);
  if (given.some(isRoot)) return given.map(String);
  return [...given.map(String), ...certificatesIn(cert).map(String), ...rootCertificates];
}
