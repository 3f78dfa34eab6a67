/** Reads LogTopics from YAML. This loads zod and yaml: a running broker must not import it. */
import { distance } from 'fastest-levenshtein';
import { isMap, isNode, isScalar, isSeq, LineCounter, parseAllDocuments, visit } from 'yaml';
import type { Document } from 'yaml';
import { hasCode, LogtopicError, messageOf } from '../protocol/errors.ts';
import { metadataProblem, quantityProblem } from './cluster-rules.ts';
import { API_VERSION, GROUP } from './names.ts';
import { resolveTopic } from './resolve.ts';
import type { ResolvedTopic } from './resolve.ts';
import { isRecord, toJsonSchema } from './schema-parts.ts';
import type { JsonSchema } from './schema-parts.ts';
import { topicSpecSchema, topicStatusSchema } from './topic-schema.ts';

type Path = readonly string[];
type Fail = (path: Path, message: string) => never;

export interface TopicFile {
  /** The name to give in errors. */
  readonly file: string;
  readonly text: string;
}

export interface ReadOptions {
  /** Reads as kubectl does, and also refuses what only an API server would, such as the name `my_topic`. */
  readonly forCluster?: boolean;
  /** Told of what was mended in reading, and kubectl would stumble over. */
  readonly note?: (message: string) => void;
}

const DOCUMENT: JsonSchema = {
  properties: {
    apiVersion: {},
    kind: { enum: ['LogTopic'] },
    metadata: {},
    spec: toJsonSchema(topicSpecSchema),
    status: {},
  },
};

export interface Manifest {
  readonly topic: ResolvedTopic;
  /** As written. Only its `name` has been checked. */
  readonly metadata: Readonly<Record<string, unknown>>;
}

/**
 * The LogTopics of all the files, in order. Documents of other kinds are skipped. Throws INVALID_CONFIG with the file
 * and line for a mistake, for a name used twice, and if there is no LogTopic at all.
 */
export function readTopics(files: readonly TopicFile[], options: ReadOptions = {}): ResolvedTopic[] {
  return readManifests(files, options).map(({ topic }) => topic);
}

/** As `readTopics`, with each topic's metadata. */
export function readManifests(files: readonly TopicFile[], options: ReadOptions = {}): Manifest[] {
  const { forCluster } = options;
  const topics = new Map<string, Manifest>();
  const add = (value: unknown, fail: Fail): void => {
    if (!isRecord(value)) return;
    // `kubectl get -o yaml` prints a list, and `kubectl apply` takes one.
    if ((value.kind === 'List' || value.kind === 'LogTopicList') && Array.isArray(value.items)) {
      return value.items.forEach((item, at) => add(item, (path, why) => fail(['items', String(at), ...path], why)));
    }
    // An API server takes only the exact spelling.
    const topic = readObject(forCluster ? value : (respelled(value, DOCUMENT) as typeof value), fail);
    if (!topic) return;
    if (forCluster) checkForCluster(value, fail);
    if ([...topics.values()].some((other) => other.topic.objectName === topic.objectName))
      fail(['metadata', 'name'], `The topic ${topic.objectName} is given twice. Remove one.`);
    // On a cluster, each broker set has its own names.
    const key = forCluster ? `${topic.spec.hostedBy ?? topic.objectName}/${topic.name}` : topic.name;
    if (topics.has(key)) fail(['metadata', 'name'], `The topic ${topic.name} is given twice. Remove one.`);
    topics.set(key, { topic, metadata: value.metadata as Manifest['metadata'] });
  };
  for (const file of files) forEachDocument(file, options, add);
  if (topics.size === 0 && files.length > 0) {
    const names = files.map(({ file }) => file).join(', ');
    const message = `There is no LogTopic in ${names}. One starts with "apiVersion: ${API_VERSION}" and "kind: LogTopic".`;
    throw new LogtopicError('INVALID_CONFIG', message);
  }
  return [...topics.values()];
}

function forEachDocument(
  { file, text: given }: TopicFile,
  { forCluster: asKubectl, note }: ReadOptions,
  use: (value: unknown, fail: Fail) => void,
): void {
  if (given.includes('\0')) {
    throw new LogtopicError('INVALID_CONFIG', `${file} is UTF-16, or is not text. Save it as UTF-8.`);
  }
  // Files that were joined each bring their byte order mark, and the parser takes no lone CR for a line end.
  const saved = given.replace(/\r(?!\n)/g, '\n').replace(/^\uFEFF/gm, '');
  const text = withoutPasteMarks(saved);
  if (text !== saved)
    note?.(`${file} has a Markdown fence or a no-break space. Remove it before you give it to kubectl.`);
  const lineCounter = new LineCounter();
  const failAt = (position: number, message: string): never => {
    const { line } = lineCounter.linePos(position);
    const hint = pasteHint(text.split('\n')[line - 1] ?? '');
    throw new LogtopicError('INVALID_CONFIG', `${file}:${line}: ${message}${hint}`, { details: { file, line } });
  };
  for (const document of parseAllDocuments(text, { lineCounter, prettyErrors: false, merge: true })) {
    const [error] = document.errors;
    if (error) failAt(error.pos[0], `This is not valid YAML: ${error.message}.`);
    const fail: Fail = (path, message) => failAt(positionOf(document, path), message);
    // This parser reads 010 as ten and kubectl as eight. As text, it is refused wherever a LogTopic needs a number.
    visit(document, {
      Scalar(_, node) {
        if (typeof node.value === 'number' && /^0\d+$/.test(node.source ?? '')) node.value = node.source;
        else if (asKubectl && node.type === 'PLAIN' && !node.tag) node.value = olderYamlValue(node.value);
      },
    });
    use(valueOf(document, fail), fail);
  }
}

/** kubectl reads YAML 1.1, in which more words are booleans, and digits may be grouped. */
function olderYamlValue(value: unknown): unknown {
  if (typeof value !== 'string') return value;
  if (/^(y|Y|yes|Yes|YES|on|On|ON)$/.test(value)) return true;
  if (/^(n|N|no|No|NO|off|Off|OFF)$/.test(value)) return false;
  return /^[1-9][\d_]*$/.test(value) ? Number(value.replaceAll('_', '')) : value;
}

/** Drops Markdown fences, and mends no-break spaces in indentation and after a key. Lines keep their numbers. */
function withoutPasteMarks(text: string): string {
  return text
    .replace(/^```\w*[ \t]*$/gm, '')
    .replace(/^[- \u00A0]*(?:[\w./-]+\u00A0*:\u00A0+)?/gm, (start) => start.replaceAll('\u00A0', ' '));
}

/** Spells `kind` and each choice as the schema does, whatever letter case or width they were typed in. */
function respelled(value: unknown, schema: JsonSchema | undefined): unknown {
  const plain = (text: unknown): string => String(text).normalize('NFKC').toLowerCase().replace(/\.$/, '');
  if (typeof value === 'string') return schema?.enum?.find((choice) => plain(choice) === plain(value)) ?? value;
  if (Array.isArray(value)) return value.map((item) => respelled(item, schema?.items));
  if (!isRecord(value) || !schema?.properties) return value;
  const fields = Object.entries(value).map(([name, field]) => [name, respelled(field, schema.properties![name])]);
  return Object.fromEntries(fields);
}

/** What copying from a web page leaves in a line, and the parser's own message does not name. */
function pasteHint(line: string): string {
  return line.includes('\u00A0') ? ' The line has a no-break space (U+00A0): use a plain one.' : '';
}

function valueOf(document: Document, fail: Fail): unknown {
  try {
    // As on a cluster, a field that is left empty is a field that is not given.
    return JSON.parse(JSON.stringify(document.toJS()), (_, field: unknown) => field ?? undefined);
  } catch (error) {
    return fail([], `This is not valid YAML: ${messageOf(error)}.`);
  }
}

function readObject(value: Record<string, unknown>, fail: Fail): ResolvedTopic | undefined {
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
    const octal = typeof given === 'string' && /^0\d+$/.test(given);
    const why = octal
      ? 'drop the leading 0, which kubectl takes for octal'
      : issue.message.replace(/^Invalid \w+: /, '');
    fail(path, `${path.join('.')} is ${JSON.stringify(given)}: ${why}.`);
  }
  try {
    return resolveTopic(name, parsed.data);
  } catch (error) {
    if (!hasCode(error, 'INVALID_CONFIG')) throw error;
    const { field } = error.details;
    return fail(typeof field === 'string' ? ['spec', ...field.split('.')] : ['metadata', 'name'], error.message);
  }
}

function checkForCluster({ metadata, spec, status }: Record<string, unknown>, fail: Fail): void {
  checkFields(status, toJsonSchema(topicStatusSchema), ['status'], fail);
  const problem = metadataProblem(metadata) ?? quantityProblem(spec, DOCUMENT.properties!.spec!, ['spec']);
  if (problem) fail(problem.path, `Kubernetes would refuse ${problem.path.join('.')}: ${problem.why}.`);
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
    .map((name) => ({ name, distance: distance(key, name.toLowerCase()) }))
    .filter(({ name, distance }) => distance <= Math.max(2, name.length / 3) || key.startsWith(name.toLowerCase()))
    .sort((a, b) => a.distance - b.distance);
  if (nearest) return [...path.slice(0, -1), nearest.name].join('.');
  const pathsOf = ({ properties = {} }: JsonSchema): string[] =>
    Object.entries(properties).flatMap(([name, child]) => [name, ...pathsOf(child).map((rest) => `${name}.${rest}`)]);
  return pathsOf(DOCUMENT).find((known) => known.toLowerCase().endsWith(`.${key}`));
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
