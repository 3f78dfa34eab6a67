import { getBOMEncoding, TextDecoder } from '@exodus/bytes/encoding-lite.js';
import { badInput } from './format.ts';
import { refuseIfNotText } from './not-text.ts';

/** The input as UTF-8 with no byte order mark. Without a mark of UTF-16, its bytes pass unchanged. */
export async function* asUtf8(input: AsyncIterable<Buffer>): AsyncGenerator<Buffer, void> {
  const chunks = withWholeHead(input);
  const head = (await chunks.next()).value!;
  const encoding = getBOMEncoding(head);
  refuseIfNotText(head, encoding);
  if (encoding === null || encoding === 'utf-8') {
    yield head.subarray(encoding ? 3 : 0);
    return yield* chunks;
  }
  const decoder = new TextDecoder(encoding, { fatal: true });
  const decode = (chunk?: Buffer): Buffer => {
    try {
      return Buffer.from(decoder.decode(chunk, { stream: chunk !== undefined }));
    } catch {
      throw badInput('It starts as UTF-16, but from here or soon after it is not. Save it as UTF-8');
    }
  };
  yield decode(head);
  for await (const chunk of chunks) yield decode(chunk);
  yield decode();
}

/** The first chunk has the four bytes that a mark may take, unless a line or the input ends sooner. */
async function* withWholeHead(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer, void> {
  let head: Buffer | undefined = Buffer.alloc(0);
  for await (const chunk of chunks) {
    if (head) head = Buffer.concat([head, chunk]);
    if (head && head.length < 4 && !head.includes('\n')) continue;
    yield head ?? chunk;
    head = undefined;
  }
  if (head) yield head;
}
