import type { V1Secret } from '@kubernetes/client-node';
import type { KeyPair } from '../../../access/renewal.ts';
import { SET_LABEL } from '../../../crds/names.ts';
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import type { Entries } from '../../../kube/fields.ts';
import { headOf, satisfies, updateOf } from '../steps.ts';
import type { Note, SetIdentity, Step } from '../steps.ts';

export const TLS_TYPE = 'kubernetes.io/tls';

/** By name. One that does not exist is missing. */
export type Secrets = ReadonlyMap<string, V1Secret>;

export interface SecretsInput {
  readonly identity: SetIdentity;
  readonly host: ResolvedTopic;
  readonly secrets: Secrets;
  readonly now: number;
}

export function isOwn(secret: V1Secret | undefined, set: string): boolean {
  return secret?.metadata?.labels?.[SET_LABEL] === set;
}

/** Someone else's Secret under one of our names is neither trusted nor changed. */
export function clashOf(secrets: Secrets, set: string, names: readonly string[]): Note | undefined {
  const name = names.find((one) => secrets.has(one) && !isOwn(secrets.get(one), set));
  if (name === undefined) return undefined;
  const message = `Secret ${name} already exists and is not this topic's, so it is left alone. Remove it, or give the LogTopic another name.`;
  return { reason: 'SecretConflict', message };
}

export interface WantedSecret {
  readonly name: string;
  readonly entries: Entries;
  readonly type?: string;
  readonly event?: Step['event'];
}

export function ensureSecret(secrets: Secrets, identity: SetIdentity, wanted: WantedSecret): Step[] {
  const { name, entries, type = 'Opaque', event } = wanted;
  const encoded = Object.entries(entries).flatMap(([key, value]) =>
    value ? [[key, Buffer.from(value).toString('base64')]] : [],
  );
  const body = { ...headOf('Secret', identity, name), type, data: Object.fromEntries(encoded) as object };
  const live = secrets.get(name);
  if (!live) return [{ action: 'create', kind: 'Secret', name, body }];
  if (satisfies(live, body) && Object.keys(live.data ?? {}).length === encoded.length) return [];
  return [{ ...updateOf('Secret', live, body), event }];
}

export function pairOf(entries: Entries): KeyPair {
  return { cert: entries['tls.crt'] ?? '', key: entries['tls.key'] ?? '' };
}
