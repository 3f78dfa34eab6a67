import type { Part } from '../../../net/outbox.ts';
import { malformed, Writer } from './bytes.ts';
import type { Reader } from './bytes.ts';

interface Codec<T> {
  read(reader: Reader): T;
  write(writer: Writer, value: T): void;
}

/** One field of a Kafka message, with the versions that carry it. */
export class Field<T> {
  readonly codec: Codec<T>;
  /** What is read in a version without the field, and written when no value is given. */
  readonly fallback: T;
  readonly first: number;
  readonly last: number;

  constructor(codec: Codec<T>, fallback: T, first = 0, last = Infinity) {
    this.codec = codec;
    this.fallback = fallback;
    this.first = first;
    this.last = last;
  }

  since(version: number): Field<T> {
    return new Field(this.codec, this.fallback, version, this.last);
  }

  until(version: number): Field<T> {
    return new Field(this.codec, this.fallback, this.first, version);
  }

  or(fallback: T): Field<T> {
    return new Field(this.codec, fallback, this.first, this.last);
  }
}

export type Fields = Record<string, Field<unknown>>;
export type Values<F extends Fields> = { readonly [K in keyof F]: F[K]['fallback'] };

/** For writing: any field may be left out. */
export type Sparse<T> = T extends Part | string | number | boolean | null
  ? T
  : T extends readonly (infer Item)[]
    ? readonly Sparse<Item>[]
    : { readonly [K in keyof T]?: Sparse<T[K]> | undefined };

export const NO_BYTES: Uint8Array = new Uint8Array(0);
const NO_UUID = '00000000-0000-0000-0000-000000000000';

const int = (size: 1 | 2 | 4): Field<number> =>
  new Field({ read: (reader) => reader.int(size), write: (writer, value) => writer.int(size, value) }, 0);

export const int8 = int(1);
export const int16 = int(2);
export const int32 = int(4);
export const int64 = new Field<number>({ read: (from) => from.int64(), write: (to, value) => to.int64(value) }, 0);
export const float64 = new Field<number>(
  { read: (from) => from.float64(), write: (to, value) => to.float64(value) },
  0,
);
export const bool = new Field<boolean>(
  { read: (reader) => reader.int(1) !== 0, write: (writer, value) => writer.int(1, value ? 1 : 0) },
  false,
);

/** All 64 bits of an int64, as 16 hexadecimal digits. */
export const bits64 = new Field<string>(
  { read: (reader) => reader.hex(8), write: (writer, value) => writer.hex(8, value) },
  'f'.repeat(16),
);

export const uuid = new Field<string>(
  {
    read: (reader) => `${reader.hex(4)}-${reader.hex(2)}-${reader.hex(2)}-${reader.hex(2)}-${reader.hex(6)}`,
    write: (writer, value) => writer.hex(16, value.replaceAll('-', '')),
  },
  NO_UUID,
);

function prefixed<T>(
  size: 2 | 4,
  read: (reader: Reader, length: number) => T,
  write: (writer: Writer, value: T) => void,
): Field<T | null> {
  return new Field<T | null>(
    {
      read(reader) {
        const length = reader.length(size);
        return length < 0 ? null : read(reader, length);
      },
      write: (writer, value) => (value === null ? writer.length(size, -1) : write(writer, value)),
    },
    null,
  );
}

function required<T>({ codec }: Field<T | null>, fallback: T): Field<T> {
  const read = (reader: Reader): T => {
    const value = codec.read(reader);
    if (value === null) throw malformed('a field that needs a value is null');
    return value;
  };
  return new Field({ read, write: (writer, value) => codec.write(writer, value) }, fallback);
}

export const nullableString = prefixed(
  2,
  (reader, length) => reader.text(length),
  (writer, value) => writer.text(value),
);
export const string = required(nullableString, '');

/** Read as a view of the message. A slice of a file is written by reference. */
export const records = prefixed<Part>(
  4,
  (reader, length) => reader.raw(length),
  (writer, value) => {
    writer.length(4, value instanceof Uint8Array ? value.length : value.size);
    if (value instanceof Uint8Array) writer.raw(value);
    else writer.slice(value);
  },
);
export const nullableBytes = records as Field<Uint8Array | null>;
export const bytes = required(nullableBytes, NO_BYTES);

export function nullableList<T>({ codec }: Field<T>): Field<readonly T[] | null> {
  return prefixed<readonly T[]>(
    4,
    (reader, length) => {
      reader.countItems(length);
      const items: T[] = [];
      while (items.length < length) items.push(codec.read(reader));
      return items;
    },
    (writer, items) => {
      writer.length(4, items.length);
      for (const item of items) codec.write(writer, item);
    },
  );
}

export function list<T>(item: Field<T>): Field<readonly T[]> {
  return required(nullableList(item), []);
}

export function struct<F extends Fields>(fields: F, endsHere = true): Field<Values<F>> {
  const entries = Object.entries(fields);
  const fallback: Record<string, unknown> = Object.fromEntries(entries.map(([name, each]) => [name, each.fallback]));
  const byVersion: (typeof entries)[] = [];
  const present = (version: number): typeof entries =>
    (byVersion[version] ??= entries.filter(([, { first, last }]) => first <= version && version <= last));
  return new Field(
    {
      read(reader) {
        const values = { ...fallback };
        for (const [name, { codec }] of present(reader.version)) values[name] = codec.read(reader);
        if (reader.flexible && endsHere) reader.skipTags();
        return values as Values<F>;
      },
      write(writer, values) {
        for (const [name, field] of present(writer.version)) {
          const value = values[name];
          field.codec.write(writer, value === undefined ? field.fallback : value);
        }
        if (writer.flexible && endsHere) writer.varint(0);
      },
    },
    fallback as Values<F>,
  );
}

/** A struct that ends in tagged fields, numbered in their order here. Each is sent only if it is given. */
export function withTags<F extends Fields, T extends Fields>(fields: F, tags: T): Field<Values<F & T>> {
  const [plain, tagged] = [struct(fields, false), Object.entries(tags)];
  const fallback = { ...plain.fallback, ...struct(tags).fallback } as Values<F & T>;
  return new Field(
    {
      read(reader) {
        const values: Record<string, unknown> = { ...fallback, ...plain.codec.read(reader) };
        for (let left = reader.flexible ? reader.varint() : 0; left > 0; left--) {
          const [known, size] = [tagged[reader.varint()], reader.varint()];
          if (known) values[known[0]] = known[1].codec.read(reader);
          else reader.raw(size);
        }
        return values as Values<F & T>;
      },
      write(writer, values) {
        plain.codec.write(writer, values);
        if (!writer.flexible) return;
        writer.varint(tagged.filter(([name]) => values[name] !== undefined).length);
        for (const [tag, [name, { codec }]] of tagged.entries()) {
          if (values[name] === undefined) continue;
          const inner = Object.assign(new Writer(), { version: writer.version, flexible: true });
          codec.write(inner, values[name]);
          const bytes = (inner.finish()[0] as Uint8Array).subarray(4);
          writer.varint(tag);
          writer.varint(bytes.length);
          writer.raw(bytes);
        }
      },
    },
    fallback,
  );
}

export function nullableStruct<F extends Fields>(fields: F): Field<Values<F> | null> {
  const { codec } = struct(fields);
  return new Field<Values<F> | null>(
    {
      read: (reader) => (reader.int(1) < 0 ? null : codec.read(reader)),
      write(writer, value) {
        writer.int(1, value === null ? -1 : 1);
        if (value !== null) codec.write(writer, value);
      },
    },
    null,
  );
}

export function rows<F extends Fields>(fields: F): Field<readonly Values<F>[]> {
  return list(struct(fields));
}

export function nullableRows<F extends Fields>(fields: F): Field<readonly Values<F>[] | null> {
  return nullableList(struct(fields));
}

export interface Api<Request = unknown, Response = unknown> {
  readonly key: number;
  /** The first and the last that are offered. */
  readonly versions: readonly [number, number];
  readonly flexibleSince: number;
  readonly request: Field<Request>;
  readonly response: Field<Response>;
}

export function api<Request extends Fields, Response extends Fields>(
  head: Pick<Api, 'key' | 'versions' | 'flexibleSince'>,
  request: Request,
  response: Response,
): Api<Values<Request>, Values<Response>> {
  return { ...head, request: struct(request), response: struct(response) };
}
