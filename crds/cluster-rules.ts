/** What an API server refuses in a LogTopic that local mode would take. */
import * as z from 'zod';
import { DNS_NAME, LABEL, sizeLimitsOf } from './schema-parts.ts';
import type { JsonSchema } from './schema-parts.ts';
import { KiB, quantityValue } from './units.ts';

export interface Problem {
  readonly path: readonly string[];
  readonly why: string;
}

const WORD = '[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?';
const WORD_RULE = 'up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end';
const KEY = `((?=[^/]{1,253}/)${DNS_NAME}/)?${WORD}`;
const KEY_RULE = `a key is ${WORD_RULE}, and may have a prefix like example.com/`;
const MAX_ANNOTATION_BYTES = 256 * KiB;

const text = z.string({ error: 'it must be text, so put it in quotes' });
const matching = (pattern: string, error: string, flags = ''): z.ZodString =>
  text.regex(new RegExp(`^(${pattern})$`, flags), { error });
const mapOf = (key: z.ZodString, value: z.ZodString): z.ZodRecord<z.ZodString, z.ZodString> =>
  z.record(key, value, { error: ({ code }) => (code === 'invalid_key' ? KEY_RULE : 'it must be a mapping') });

const needed = text.min(1);
const setByServer = ['uid', 'resourceVersion', 'generation', 'creationTimestamp', 'deletionTimestamp']
  .concat('deletionGracePeriodSeconds', 'managedFields', 'selfLink')
  .map((field) => [field, z.unknown()] as const);

const metadataSchema = z
  .strictObject({
    ...Object.fromEntries(setByServer),
    name: matching(
      DNS_NAME,
      'use lower-case letters, digits, "-" and ".", with a letter or digit at each end of each part',
    ),
    generateName: text,
    namespace: matching(`|(?=.{1,63}$)${LABEL}`, 'use up to 63 lower-case letters, digits and "-"'),
    labels: mapOf(matching(KEY, KEY_RULE), matching(`|${WORD}`, `a label's value is ${WORD_RULE}`)),
    annotations: mapOf(matching(KEY, KEY_RULE, 'i'), text).refine(
      (entries) => Buffer.byteLength(Object.entries(entries).flat().join('')) <= MAX_ANNOTATION_BYTES,
      { error: 'together they may have 256Ki' },
    ),
    finalizers: z.array(matching(KEY, KEY_RULE)),
    ownerReferences: z.array(z.object({ apiVersion: needed, kind: needed, name: needed, uid: needed })),
  })
  .partial();

export function metadataProblem(metadata: unknown): Problem | undefined {
  const issue = metadataSchema.safeParse(metadata).error?.issues[0];
  if (!issue) return undefined;
  const path = ['metadata', ...issue.path.map(String)];
  if (issue.code === 'unrecognized_keys') return { path: [...path, issue.keys[0]!], why: 'there is no such field' };
  return { path, why: issue.message };
}

/** The first quantity in `value`, which has the schema's shape, that is not an integer or text within its limits. */
export function quantityProblem(value: unknown, schema: JsonSchema, path: readonly string[]): Problem | undefined {
  if (typeof value === 'object' && value !== null) {
    for (const [key, field] of Object.entries(value)) {
      const problem = quantityProblem(field, schema.items ?? schema.properties?.[key] ?? {}, [...path, key]);
      if (problem) return problem;
    }
  }
  if (!schema['x-kubernetes-int-or-string'] || (typeof value !== 'string' && typeof value !== 'number'))
    return undefined;
  if (typeof value === 'number' && !Number.isInteger(value))
    return { path, why: `a fraction needs quotes: "${value}"` };
  if (String(value).length > schema.maxLength!) return { path, why: `it may have ${schema.maxLength} characters` };
  const limits = sizeLimitsOf(schema);
  const amount = quantityValue(value);
  if (!limits || (amount >= quantityValue(limits.min) && amount <= quantityValue(limits.max))) return undefined;
  return { path, why: `it must be a size from ${limits.min} to ${limits.max}` };
}
