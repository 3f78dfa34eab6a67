const TEXT = 0x81;
const BINARY = 0x82;
const FINAL = 0x80;

/** Each text as a WebSocket message of its own. */
export function textFrames(texts: readonly string[]): Buffer {
  const sizes = texts.map((text) => Buffer.byteLength(text));
  const frames = Buffer.allocUnsafe(sizes.reduce((sum, size) => sum + headerBytes(size) + size, 0));
  let at = 0;
  for (const [index, text] of texts.entries()) {
    at = writeFrameHeader(frames, at, TEXT, sizes[index]!);
    at += frames.write(text, at);
  }
  return frames;
}

/** One part of a text message (RFC 6455, section 5.4). */
export function textFragment(text: string, first: boolean, last: boolean): Buffer {
  const frame = textFrames([text]);
  frame[0] = (first ? TEXT - FINAL : 0) | (last ? FINAL : 0);
  return frame;
}

export function headerBytes(length: number): number {
  return length < 126 ? 2 : length < 0x10000 ? 4 : 10;
}

export function binaryHeader(length: number): Buffer {
  const header = Buffer.allocUnsafe(headerBytes(length));
  writeFrameHeader(header, 0, BINARY, length);
  return header;
}

/** An unmasked frame (RFC 6455, section 5.2). Gives the position after the header. */
function writeFrameHeader(into: Buffer, at: number, firstByte: number, length: number): number {
  into[at] = firstByte;
  if (length < 126) return into.writeUInt8(length, at + 1);
  if (length < 0x10000) return into.writeUInt16BE(length, into.writeUInt8(126, at + 1));
  return into.writeUInt32BE(length, into.writeUInt32BE(0, into.writeUInt8(127, at + 1)));
}
