/** The other half of the codec, for whoever asks a broker. */
import { LogtopicError } from '../../../../protocol/errors.ts';
import { apis } from './apis.ts';
import type { ApiName, KafkaRequest } from './apis.ts';
import { Reader, Writer } from './bytes.ts';
import type { Api, Sparse } from './schema.ts';

export type Answered<A extends ApiName> = (typeof apis)[A]['response']['fallback'];

/** A whole frame, size included. */
export function encodeRequest<A extends ApiName>(
  name: A,
  version: number,
  body: Sparse<KafkaRequest<A>>,
  id = 0,
): Uint8Array {
  const api: Api = apis[name];
  const writer = new Writer();
  writer.int(2, api.key);
  writer.int(2, version);
  writer.int(4, id);
  writer.text('logtopic');
  writer.version = version;
  writer.flexible = version >= api.flexibleSince;
  if (writer.flexible) writer.varint(0);
  api.request.codec.write(writer, body);
  return writer.finish()[0] as Uint8Array;
}

/** Takes a frame without its size, and throws unless it is used up exactly. */
export function decodeResponse<A extends ApiName>(
  name: A,
  version: number,
  frame: Uint8Array,
): { id: number; body: Answered<A> } {
  const api: Api = apis[name];
  const reader = new Reader(frame, { items: frame.length });
  const id = reader.int(4);
  reader.version = version > api.versions[1] ? 0 : version;
  reader.flexible = reader.version >= api.flexibleSince;
  if (reader.flexible && name !== 'apiVersions') reader.skipTags();
  const body = api.response.codec.read(reader) as Answered<A>;
  if (reader.left === 0) return { id, body };
  throw new LogtopicError('BAD_REQUEST', `${reader.left} bytes follow an answer to ${name} ${version}.`);
}
