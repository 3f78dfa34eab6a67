/** Pieces of schema that both zod and the API server accept. Unions and strict objects are not among them. */
import * as z from 'zod';
import { CPU_PATTERN, DURATION_PATTERN, SIZE_PATTERN } from './units.ts';
import type { Quantity } from './units.ts';

export const LABEL = '[a-z0-9]([-a-z0-9]*[a-z0-9])?';
export const DNS_NAME = `${LABEL}(\\.${LABEL})*`;

export interface Rule {
  readonly rule: string;
  readonly message: string;
}

export function rules(...list: Rule[]): { 'x-kubernetes-validations': Rule[] } {
  return { 'x-kubernetes-validations': list };
}

function quantity(pattern: string, error: string, description: string, checks: Rule[]): z.ZodType<Quantity, Quantity> {
  const isValid = (value: unknown): boolean =>
    (typeof value === 'string' || typeof value === 'number') && new RegExp(pattern).test(String(value));
  return z
    .unknown()
    .refine(isValid, { error })
    .meta({
      description,
      'x-kubernetes-int-or-string': true,
      pattern,
      maxLength: 32,
      ...(checks.length > 0 && rules(...checks)),
    }) as unknown as z.ZodType<Quantity, Quantity>;
}

const SIZE_ERROR = 'expected a size in bytes, like 512Ki, 100Mi or 1.5Gi';

/** The limits hold at apply. `resolveTopic` checks them again for files. Not for the items of a list: see `listedRate`. */
export function size(description: string, min = '1', max = '7Pi'): z.ZodType<Quantity, Quantity> {
  const value = 'quantity(string(self))';
  const rule = `!${value}.isLessThan(quantity('${min}')) && !${value}.isGreaterThan(quantity('${max}'))`;
  return quantity(SIZE_PATTERN, SIZE_ERROR, description, [{ rule, message: `must be a size from ${min} to ${max}` }]);
}

/** The limits that `size` gave a field, if it made it. */
export function sizeLimitsOf(schema: JsonSchema): { min: string; max: string } | undefined {
  const [, min, max] =
    /^must be a size from (.+) to (.+)$/.exec(schema['x-kubernetes-validations']?.[0]?.message ?? '') ?? [];
  return min && max ? { min, max } : undefined;
}

/**
 * A size of at least 1Ki in the items of a list. Before 1.34, the API server prices `quantity()` and `string()` as if
 * such a field were 3 MB long, and refuses the CRD. This rule reads only the ends of the text, so it lets an odd
 * spelling such as 0.0001M through to the operator, which refuses it.
 */
export function listedRate(description: string): z.ZodType<Quantity, Quantity> {
  const endsIn = (...units: string[]): string => `(${units.map((unit) => `self.endsWith('${unit}')`).join(' || ')})`;
  const hasUnit = `type(self) in [string] && ${endsIn('i', 'k', 'M', 'G', 'T', 'P')}`;
  const tooSmall = `self in ['0k', '1k', '0Ki', '0M', '0Mi', '0G', '0Gi'] || self.startsWith('0.') && ${endsIn('k', 'Ki')}`;
  const rule = `${hasUnit} ? !(${tooSmall}) : double(self) >= 1024.0`;
  return quantity(SIZE_PATTERN, SIZE_ERROR, description, [{ rule, message: 'must be a size of at least 1Ki' }]);
}

export function cpu(description: string): z.ZodType<Quantity, Quantity> {
  return quantity(CPU_PATTERN, 'expected cores, like 2 or 500m', description, []);
}

export function duration(description: string, options: { zero?: boolean; forever?: boolean } = {}): z.ZodString {
  const error = `expected a duration, like 90s, 72h, 7d or 1h30m${options.forever ? ', or forever' : ''}`;
  const pattern = options.forever ? `^forever$|${DURATION_PATTERN}` : DURATION_PATTERN;
  const positive = { rule: "self == 'forever' || self.matches('[1-9]')", message: 'must be longer than zero' };
  return z
    .string({ error })
    .max(32)
    .regex(new RegExp(pattern), { error })
    .meta({ description, ...(!options.zero && rules(positive)) });
}

export function count(description: string, min = 0, max = Number.MAX_SAFE_INTEGER): z.ZodInt {
  return z.int().min(min).max(max).describe(description);
}

export function text(description: string): z.ZodString {
  return z.string().describe(description);
}

export type FreeForm = Record<string, unknown>;

export function isRecord(value: unknown): value is FreeForm {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function freeForm(description: string): z.ZodType<FreeForm, FreeForm> {
  const meta = { description, type: 'object', 'x-kubernetes-preserve-unknown-fields': true };
  return z.unknown().refine(isRecord, { error: 'expected a mapping' }).meta(meta) as unknown as z.ZodType<
    FreeForm,
    FreeForm
  >;
}

/** The parts of a JSON Schema that the generator and the reader of files look at. */
export interface JsonSchema {
  type?: string;
  description?: string;
  default?: unknown;
  enum?: unknown[];
  pattern?: string;
  maxLength?: number;
  properties?: Record<string, JsonSchema>;
  items?: JsonSchema;
  'x-kubernetes-int-or-string'?: boolean;
  'x-kubernetes-validations'?: Rule[];
}

export function toJsonSchema(schema: z.ZodType): JsonSchema {
  return z.toJSONSchema(schema, { target: 'openapi-3.0', io: 'input' }) as JsonSchema;
}
