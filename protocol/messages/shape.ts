import { LogtopicError } from '../errors.ts';

/**
 * Checks for message headers. They run for every request and ship to browsers, so they test a value in place
 * instead of copying it as a schema library would. Unknown fields pass: a newer peer may send them.
 */
export interface Shape<T> {
  /** What is wrong with the value, or `undefined` if nothing is. */
  readonly fault: (value: unknown) => string | undefined;
  /** What an object or a list may hold. */
  readonly fields?: Fields;
  readonly item?: Shape<unknown>;
  readonly maxLength?: number;
  /** Never set; it only carries the type. */
  readonly type?: { readonly is: T };
}

export type Infer<S> = S extends Shape<infer T> ? T : never;

type Fields = Record<string, Shape<unknown>>;
type OptionalKeys<F> = { [K in keyof F]: undefined extends Infer<F[K]> ? K : never }[keyof F];
type Flat<T> = { readonly [K in keyof T]: T[K] };
type ObjectOf<F> = Flat<
  { [K in Exclude<keyof F, OptionalKeys<F>>]: Infer<F[K]> } & { [K in OptionalKeys<F>]?: Infer<F[K]> }
>;

function rule<T>(test: (value: unknown) => boolean, wanted: string): Shape<T> {
  return { fault: (value) => (test(value) ? undefined : ` must be ${wanted}`) };
}

export function integer(min = 0, max = Number.MAX_SAFE_INTEGER): Shape<number> {
  return rule(
    (value) => Number.isInteger(value) && (value as number) >= min && (value as number) <= max,
    `a whole number from ${min} to ${max}`,
  );
}

export function text(maxLength: number): Shape<string> {
  return rule(
    (value) => typeof value === 'string' && value.length <= maxLength,
    `text of at most ${maxLength} characters`,
  );
}

export function hex(digits: number): Shape<string> {
  const pattern = new RegExp(`^[0-9a-f]{${digits}}$`);
  return rule((value) => typeof value === 'string' && pattern.test(value), `${digits} hexadecimal digits`);
}

export const number: Shape<number> = rule(Number.isFinite, 'a number');
export const boolean: Shape<boolean> = rule((value) => typeof value === 'boolean', 'true or false');

export function oneOf<const T extends string>(...choices: T[]): Shape<T> {
  return rule((value) => choices.includes(value as T), `one of ${choices.join(', ')}`);
}

export function optional<T>(shape: Shape<T>): Shape<T | undefined> {
  return { ...shape, fault: (value) => (value === undefined ? undefined : shape.fault(value)) };
}

export function nullable<T>(shape: Shape<T>): Shape<T | null> {
  return { ...shape, fault: (value) => (value === null ? undefined : shape.fault(value)) };
}

export function list<T>(item: Shape<T>, maxLength: number): Shape<readonly T[]> {
  return {
    item,
    maxLength,
    fault(value) {
      if (!Array.isArray(value) || value.length > maxLength) return ` must be a list of at most ${maxLength} items`;
      for (let index = 0; index < value.length; index++) {
        const fault = item.fault(value[index]);
        if (fault !== undefined) return `[${index}]${fault}`;
      }
      return undefined;
    },
  };
}

export function object<F extends Fields>(fields: F): Shape<ObjectOf<F>> {
  const entries = Object.entries(fields);
  return {
    fields,
    fault(value) {
      if (typeof value !== 'object' || value === null || Array.isArray(value)) return ' must be an object';
      for (const [name, shape] of entries) {
        const fault = shape.fault((value as Record<string, unknown>)[name]);
        if (fault !== undefined) return `.${name}${fault}`;
      }
      return undefined;
    },
  };
}

export function matches<T>(shape: Shape<T>, value: unknown): value is T {
  return shape.fault(value) === undefined;
}

/** Throws BAD_REQUEST, naming the field, unless the value has the shape. */
export function check<T>(shape: Shape<T>, value: unknown, what: string): T {
  const fault = shape.fault(value);
  if (fault !== undefined) throw new LogtopicError('BAD_REQUEST', `Malformed message: ${what}${fault}.`);
  return value as T;
}
