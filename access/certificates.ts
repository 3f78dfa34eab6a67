/** Makes a broker set's CA and its certificates. */
import 'reflect-metadata';
import { createPrivateKey, createPublicKey, generateKeyPairSync, randomBytes, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';
import { BACKDATE_MS, CA_LIFETIME_MS } from './renewal.ts';
import type { KeyPair } from './renewal.ts';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };

function newPrivateKey(): string {
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: ALGORITHM.namedCurve });
  return privateKey.export({ type: 'pkcs8', format: 'pem' }).toString();
}

async function importKeys(pem: string): Promise<webcrypto.CryptoKeyPair> {
  const secret = createPrivateKey(pem).export({ type: 'pkcs8', format: 'der' });
  const open = createPublicKey(pem).export({ type: 'spki', format: 'der' });
  return {
    privateKey: await webcrypto.subtle.importKey('pkcs8', secret, ALGORITHM, false, ['sign']),
    publicKey: await webcrypto.subtle.importKey('spki', open, ALGORITHM, true, ['verify']),
  };
}

function validity(now: number, lifetimeMs: number): { serialNumber: string; notBefore: Date; notAfter: Date } {
  // The first byte keeps the number positive and of full length.
  const serialNumber = `01${randomBytes(15).toString('hex')}`;
  return { serialNumber, notBefore: new Date(now - BACKDATE_MS), notAfter: new Date(now + lifetimeMs) };
}

/** A renewal keeps the key and the name, so that whoever still has the CA's old certificate goes on trusting it. */
export async function issueCa(now: number, renewing?: KeyPair): Promise<KeyPair> {
  const key = renewing?.key ?? newPrivateKey();
  const keys = await importKeys(key);
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    ...validity(now, CA_LIFETIME_MS),
    name: renewing
      ? new x509.X509Certificate(renewing.cert).subjectName
      : `CN=logtopic CA ${randomBytes(6).toString('hex')}`,
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return { cert: `${certificate.toString('pem')}\n`, key };
}

export async function issueCertificate(
  ca: KeyPair,
  names: readonly string[],
  lifetimeMs: number,
  now: number,
): Promise<KeyPair> {
  const key = newPrivateKey();
  const [own, signer] = await Promise.all([importKeys(key), importKeys(ca.key)]);
  const certificate = await x509.X509CertificateGenerator.create({
    ...validity(now, lifetimeMs),
    subject: 'CN=logtopic broker',
    issuer: new x509.X509Certificate(ca.cert).subjectName,
    publicKey: own.publicKey,
    signingKey: signer.privateKey,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension(names.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }))),
      await x509.AuthorityKeyIdentifierExtension.create(signer.publicKey),
    ],
  });
  return { cert: `${certificate.toString('pem')}\n`, key };
}
