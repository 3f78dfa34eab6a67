import { LogtopicError } from '../../../../protocol/errors.ts';
import type { Part } from '../../../net/outbox.ts';
import { adminApis } from './admin-apis.ts';
import { alterApis } from './alter-apis.ts';
import { MAX_ITEMS, Reader, Writer } from './bytes.ts';
import { clusterApis } from './cluster-apis.ts';
import { consumerGroupApis } from './consumer-group-apis.ts';
import { groupApis } from './group-apis.ts';
import { recordApis } from './record-apis.ts';
import type { Api, Sparse } from './schema.ts';
import { transactionApis } from './transaction-apis.ts';

/** All that is offered, and so all that is advertised. */
export const apis = {
  ...recordApis,
  ...clusterApis,
  ...groupApis,
  ...consumerGroupApis,
  ...adminApis,
  ...alterApis,
  ...transactionApis,
};

export type ApiName = keyof typeof apis;
export type KafkaRequest<A extends ApiName> = (typeof apis)[A]['request']['fallback'];
export type KafkaResponse<A extends ApiName> = Sparse<(typeof apis)[A]['response']['fallback']>;

export interface Header {
  readonly name: ApiName;
  readonly version: number;
  readonly correlationId: number;
  readonly clientId: string;
}

const names = new Map(Object.entries(apis).map(([name, { key }]) => [key, name as ApiName]));

export function isOffered({ name, version }: Pick<Header, 'name' | 'version'>): boolean {
  const [first, last] = apis[name].versions;
  return first <= version && version <= last;
}

/**
 * Takes a frame without its size, and counts its list items off `left`. Throws BAD_REQUEST, or UNSUPPORTED if no answer
 * could be encoded.
 */
export function decodeRequest(frame: Uint8Array, left = { items: MAX_ITEMS }): { header: Header; request: unknown } {
  const reader = new Reader(frame, left);
  const [key, version, correlationId] = [reader.int(2), reader.int(2), reader.int(4)];
  const name = names.get(key);
  // A client that is newer than the broker learns the versions from the refusal.
  if (name === 'apiVersions' && !isOffered({ name, version })) {
    return { header: { name, version, correlationId, clientId: '' }, request: apis[name].request.fallback };
  }
  if (name === undefined || !isOffered({ name, version })) {
    const message = `Version ${version} of Kafka's API ${key} is not offered. ApiVersions lists those that are.`;
    throw new LogtopicError('UNSUPPORTED', message);
  }
  const api: Api = apis[name];
  // The client id keeps its two-byte length in flexible versions too.
  const clientId = reader.text(Math.max(0, reader.length(2)));
  reader.version = version;
  reader.flexible = version >= api.flexibleSince;
  if (reader.flexible) reader.skipTags();
  const request = api.request.codec.read(reader);
  return { header: { name, version, correlationId, clientId }, request };
}

/** Gives a whole frame, size included. */
export function encodeResponse(header: Header, response: unknown): Part[] {
  const api: Api = apis[header.name];
  const writer = new Writer();
  writer.version = isOffered(header) ? header.version : 0;
  writer.flexible = writer.version >= api.flexibleSince;
  writer.int(4, header.correlationId);
  // This answer must be readable before any version is agreed, so its header never changed.
  if (writer.flexible && header.name !== 'apiVersions') writer.varint(0);
  api.response.codec.write(writer, response);
  return writer.finish();
}
