/** Reads LogTopics from YAML. This loads zod and yaml: a running broker must not import it. */
import { isMap, isNode, isScalar, isSeq, LineCounter, parseAllDocuments } from 'yaml';
import type { Document } from 'yaml';
import { hasCode, LogtopicError, messageOf } from '../protocol/errors.ts';
import { API_VERSION, GROUP } from './names.ts';
import { resolveTopic } from './resolve.ts';
import type { ResolvedTopic } from './resolve.ts';
import { toJsonSchema } from './schema-parts.ts';
import type { JsonSchema } from './schema-parts.ts';
import { topicSpecSchema } from './topic-schema.ts';

type Path = readonly string[];
type Fail = (path: Path, message: string) => never;

export interface TopicFile {
  /** The name to give in errors. */
  readonly file: string;
  readonly text: string;
}

const DOCUMENT: JsonSchema = {
  properties: { apiVersion: {}, kind: {}, metadata: {}, spec: toJsonSchema(topicSpecSchema), status: {} },
};

/**
 * The LogTopics of all the files, in order. Documents of other kinds are skipped. Throws INVALID_CONFIG with the file
 * and line for a mistake, for a name used twice, and if there is no LogTopic at all.
 */
export function readTopics(files: readonly TopicFile[]): ResolvedTopic[] {
  const topics = new Map<string, ResolvedTopic>();
  for (const { file, text } of files) {
    const lineCounter = new LineCounter();
    for (const document of parseAllDocuments(text.replace(/^\uFEFF/, ''), { lineCounter, prettyErrors: false })) {
      const failAt = (position: number, message: string): never => {
        const { line } = lineCounter.linePos(position);
        throw new LogtopicError('INVALID_CONFIG', `${file}:${line}: ${message}`, { details: { file, line } });
      };
      const [error] = document.errors;
      if (error) failAt(error.pos[0], `This is not valid YAML: ${error.message}.`);
      const fail: Fail = (path, message) => failAt(positionOf(document, path), message);
      const topic = readDocument(document, fail);
      if (!topic) continue;
      if (topics.has(topic.name)) fail(['metadata', 'name'], `The topic ${topic.name} is given twice. Remove one.`);
      topics.set(topic.name, topic);
    }
  }
  if (topics.size === 0 && files.length > 0) {
    const names = files.map(({ file }) => file).join(', ');
    const message = `There is no LogTopic in ${names}. One starts with "apiVersion: ${API_VERSION}" and "kind: LogTopic".`;
    throw new LogtopicError('INVALID_CONFIG', message);
  }
  return [...topics.values()];
}

function readDocument(document: Document, fail: Fail): ResolvedTopic | undefined {
  let value: unknown;
  try {
    // As on a cluster, a field that is left empty is a field that is not given.
    value = JSON.parse(JSON.stringify(document.toJS()), (_, field: unknown) => field ?? undefined);
  } catch (error) {
    fail([], `This is not valid YAML: ${messageOf(error)}.`);
  }
  if (!isRecord(value)) return undefined;
  const { apiVersion, kind, metadata, spec = {} } = value;
  const isOurs = typeof apiVersion === 'string' && apiVersion.startsWith(`${GROUP}/`);
  if (kind !== 'LogTopic' && (!isOurs || kind === 'LogPartition')) return undefined;
  checkFields(value, DOCUMENT, [], fail);
  if (kind !== 'LogTopic') fail(['kind'], `Unknown kind ${JSON.stringify(kind)}. Did you mean LogTopic?`);
  if (apiVersion !== API_VERSION) fail(['apiVersion'], `A LogTopic needs "apiVersion: ${API_VERSION}".`);
  const name = isRecord(metadata) ? metadata.name : undefined;
  if (typeof name !== 'string') fail(['metadata', 'name'], 'A LogTopic needs metadata.name, as text.');

  const parsed = topicSpecSchema.safeParse(spec);
  if (!parsed.success) {
    const issue = parsed.error.issues[0]!;
    const path = ['spec', ...issue.path.map(String)];
    const given = path.reduce<unknown>((parent, key) => (parent as Record<string, unknown> | undefined)?.[key], value);
    fail(path, `${path.join('.')} is ${JSON.stringify(given)}: ${issue.message.replace(/^Invalid \w+: /, '')}.`);
  }
  try {
    return resolveTopic(name, parsed.data);
  } catch (error) {
    if (!hasCode(error, 'INVALID_CONFIG')) throw error;
    const { field } = error.details;
    return fail(typeof field === 'string' ? ['spec', ...field.split('.')] : ['metadata', 'name'], error.message);
  }
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function checkFields(value: unknown, { properties, items }: JsonSchema, path: Path, fail: Fail): void {
  if (items && Array.isArray(value))
    value.forEach((item, index) => checkFields(item, items, [...path, String(index)], fail));
  if (!properties || !isRecord(value)) return;
  for (const [key, field] of Object.entries(value)) {
    const here = [...path, key];
    if (Object.hasOwn(properties, key)) {
      checkFields(field, properties[key]!, here, fail);
      continue;
    }
    const meant = suggest(here, Object.keys(properties));
    const hint = meant ? `Did you mean ${meant}?` : `The fields here are ${Object.keys(properties).join(', ')}.`;
    fail(here, `Unknown field ${here.join('.')}. ${hint}`);
  }
}

/** A neighbour that is spelt nearly the same, or else a field of that very name at another depth. */
function suggest(path: Path, neighbours: readonly string[]): string | undefined {
  const key = path.at(-1)!.toLowerCase();
  const [nearest] = neighbours
    .map((name) => ({ name, distance: editDistance(key, name.toLowerCase()) }))
    .filter(({ name, distance }) => distance <= Math.max(2, name.length / 3) || key.startsWith(name.toLowerCase()))
    .sort((a, b) => a.distance - b.distance);
  if (nearest) return [...path.slice(0, -1), nearest.name].join('.');
  const pathsOf = ({ properties = {} }: JsonSchema): string[] =>
    Object.entries(properties).flatMap(([name, child]) => [name, ...pathsOf(child).map((rest) => `${name}.${rest}`)]);
  return pathsOf(DOCUMENT).find((known) => known.toLowerCase().endsWith(`.${key}`));
}

function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, index) => index);
  for (let i = 0; i < from.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < to.length; j++) {
      next.push(Math.min(next[j]! + 1, row[j + 1]! + 1, row[j]! + (from[i] === to[j] ? 0 : 1)));
    }
    row = next;
  }
  return row[to.length]!;
}

/** Where the deepest key of `path` that exists is written. */
function positionOf(document: Document, path: Path): number {
  let node: unknown = document.contents;
  let position = document.contents?.range?.[0] ?? 0;
  for (const key of path) {
    if (isSeq(node)) {
      node = node.items[Number(key)];
      position = (isNode(node) ? node.range?.[0] : undefined) ?? position;
      continue;
    }
    const pair = isMap(node) ? node.items.find((item) => isScalar(item.key) && item.key.value === key) : undefined;
    if (!pair || !isScalar(pair.key)) break;
    position = pair.key.range?.[0] ?? position;
    node = pair.value;
  }
  return position;
}
