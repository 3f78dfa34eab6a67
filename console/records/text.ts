/** Bytes as text for a person. */
import { jsonOf } from '../../util/json.ts';
import type { Excerpt } from './row.ts';

/** The zero-width joiner is left alone, since it holds emoji together. */
const UNSEEN = /(?!\u200d)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
/** Not Unicode's pictures of them, which many fonts lack. */
const NAMES: Readonly<Record<string, string>> = { '\0': 'NUL', '\t': 'TAB', '\n': 'LF', '\r': 'CR' };
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
/** Or a value of nothing but brackets would take memory by the square of its size. */
const MAX_INDENT = 24;

/** As hexadecimal, if it is not UTF-8. */
export function textOf({ bytes, sizeBytes }: Excerpt): { text: string; binary: boolean } {
  try {
    // As a stream, so that a character that the excerpt splits is left out rather than refused.
    const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });
    return { text: decoder.decode(bytes, { stream: bytes.length < sizeBytes }), binary: false };
  } catch {
    return { text: Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join(' '), binary: true };
  }
}

/** Gives a shape to characters that have none, or that would reorder their neighbours, except those in `kept`. */
export function visible(text: string, kept = ''): string {
  return text.replace(UNSEEN, (character) => {
    if (kept.includes(character)) return character;
    const code = character.codePointAt(0)!.toString(16).toUpperCase().padStart(4, '0');
    return `‹${NAMES[character] ?? `U+${code}`}›`;
  });
}

/** Undefined unless it is a JSON object or array. It moves only white space, since parsing would round long numbers. */
export function indentJson(text: string): string | undefined {
  if (!/^\s*[{[]/.test(text) || jsonOf(text) === undefined) return undefined;
  let depth = 0;
  const newLine = (step: number): string => `\n${'  '.repeat(Math.min(MAX_INDENT, (depth += step)))}`;
  const pieces = text.match(JSON_TOKEN)!.map((token) => {
    if (token === '{' || token === '[') return token + newLine(1);
    if (token === '}' || token === ']') return newLine(-1) + token;
    return token === ',' ? token + newLine(0) : token === ':' ? ': ' : token;
  });
  return pieces.join('');
}
