import type { Shape } from '../../../protocol/messages/shape.ts';

const LITERAL = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null/y;
const UNESCAPED = /[ !#-[\]-\uffff]*/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[\da-fA-F]{4})/y;

/**
 * As `JSON.parse`, but it builds only what `check` would look at: no unknown field, nothing of a list past its first
 * item too many, and nothing inside a value of the wrong type. So the shape bounds the memory, whatever the text holds.
 */
export function parseKnownFields(text: string, shape: Shape<unknown>): unknown {
  /** Whether each container around the value being skipped is an object. */
  const inObject = new Uint8Array(text.length);
  let at = 0;

  const peek = (): string | undefined => {
    for (let char; (char = text[at]) === ' ' || char === '\n' || char === '\r' || char === '\t';) at++;
    return text[at];
  };
  const take = (char: string): boolean => peek() === char && ++at > 0;
  const match = (pattern: RegExp): boolean => {
    pattern.lastIndex = at;
    return pattern.test(text) && (at = pattern.lastIndex) > 0;
  };
  const need = (found: boolean): void => {
    if (!found) throw new SyntaxError(`Unexpected text at position ${at}`);
  };
  /** Gives the position after the string. */
  const skipString = (): number => {
    need(take('"'));
    while (match(UNESCAPED) && match(ESCAPE));
    need(text[at++] === '"');
    return at;
  };
  const skipName = (): number => {
    const end = skipString();
    need(take(':'));
    return end;
  };
  // Without recursion, since values may be nested millions deep.
  const skipValue = (): void => {
    let depth = 0;
    do {
      if (depth > 0 && inObject[depth - 1]) skipName();
      const first = peek();
      if (first === '"') skipString();
      else if (!take('{') && !take('[')) need(match(LITERAL));
      else if (!take(first === '{' ? '}' : ']')) {
        inObject[depth++] = Number(first === '{');
        continue;
      }
      while (depth > 0 && !take(',')) need(take(inObject[--depth] ? '}' : ']'));
    } while (depth > 0);
  };
  const forEachUntil = (closer: string, readOne: () => unknown): void => {
    if (take(closer)) return;
    do readOne();
    while (take(','));
    need(take(closer));
  };
  const read = ({ fields, item, maxLength = 0 }: Shape<unknown>): unknown => {
    const [first, start] = [peek(), at];
    if (fields && take('{')) {
      const object: Record<string, unknown> = {};
      forEachUntil('}', () => {
        const name = JSON.parse(text.slice(at, skipName())) as string;
        return Object.hasOwn(fields, name) ? (object[name] = read(fields[name]!)) : skipValue();
      });
      return object;
    }
    if (item && take('[')) {
      const list: unknown[] = [];
      forEachUntil(']', () => (list.length <= maxLength ? list.push(read(item)) : skipValue()));
      return list;
    }
    skipValue();
    return first === '{' ? {} : first === '[' ? [] : JSON.parse(text.slice(start, at));
  };

  const value = read(shape);
  need(peek() === undefined);
  return value;
}
