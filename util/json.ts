/** `undefined` for what is not JSON. The parser's own error would quote the text, which may hold credentials. */
export function jsonOf(text: string | undefined): unknown {
  try {
    return JSON.parse(text ?? '');
  } catch {
    return undefined;
  }
}
