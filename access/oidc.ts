/** Finds an OpenID Connect provider's keys, by OpenID Connect Discovery. */
import http from 'node:http';
import https from 'node:https';
import type { JSONWebKeySet } from 'jose';
import type { OidcProvider } from '../crds/access.ts';
import { jsonOf } from '../util/json.ts';
import type { Published } from './provider.ts';
import { quoted } from './refusals.ts';

const TIMEOUT_MS = 5_000;
const MAX_BYTES = 1024 * 1024;

export async function fetchOidcKeys({ issuer, ca }: OidcProvider): Promise<Published> {
  const address = `${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`;
  const discovered = (await getJson(new URL(address), ca)) as { issuer?: unknown; jwks_uri?: unknown } | null;
  if (discovered?.issuer !== issuer) {
    throw new Error(
      `${address} names the issuer ${quoted(discovered?.issuer)}, and access.oidc.issuer must be the same.`,
    );
  }
  return { issuer, jwks: (await getJson(new URL(String(discovered.jwks_uri)), ca)) as JSONWebKeySet };
}

async function getJson(url: URL, ca: string | undefined): Promise<unknown> {
  const secure = url.protocol === 'https:';
  if (!secure && !['localhost', '127.0.0.1', '[::1]'].includes(url.hostname)) {
    throw new Error(`${url.href} is not https, so anyone on the way could change the keys.`);
  }
  const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
    const options = {
      ca,
      agent: false,
      signal: AbortSignal.timeout(TIMEOUT_MS),
      headers: { accept: 'application/json' },
    };
    (secure ? https : http).get(url, options, resolve).on('error', reject);
  });
  let text = '';
  for await (const chunk of response.setEncoding('utf8') as AsyncIterable<string>) {
    if ((text += chunk).length > MAX_BYTES) throw new Error(`${url.href} sends over ${MAX_BYTES} bytes.`);
  }
  if (response.statusCode !== 200) throw new Error(`${url.href} answered ${response.statusCode}.`);
  const json = jsonOf(text);
  if (json === undefined) throw new Error(`${url.href} did not answer with JSON.`);
  return json;
}
