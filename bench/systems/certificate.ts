import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { issueCa, issueCertificate } from '#built/access/certificates.js';
import { DAY } from '#built/crds/units.js';
import type { Bench } from '../harness.ts';

/** The paths of PEM files. The keystore is the key and the certificate together, as Kafka takes them. */
export type Certificate = Record<'ca' | 'cert' | 'key' | 'keystore', string>;

export async function loopbackCertificate(bench: Bench): Promise<Certificate> {
  const directory = await bench.directory();
  const ca = await issueCa(Date.now());
  const { cert, key } = await issueCertificate(ca, ['127.0.0.1'], DAY, Date.now());
  const save = (name: string, pem: string): Promise<string> =>
    writeFile(join(directory, name), pem).then(() => join(directory, name));
  return {
    ca: await save('ca', ca.cert),
    cert: await save('cert', cert),
    key: await save('key', key),
    keystore: await save('keystore', key + cert),
  };
}
