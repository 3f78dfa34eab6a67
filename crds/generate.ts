/** Writes the files that follow from the schemas. With `--check`, it only fails if one of them is stale. */
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { format, resolveConfig } from 'prettier';
import { stringify } from 'yaml';
import { definitions } from './definitions.ts';
import type { Definition } from './definitions.ts';
import type { JsonSchema } from './schema-parts.ts';

const NOTICE = 'Generated from the schemas in crds/ by `npm run generate`. Do not edit.';

function toYaml(manifest: object): string {
  return `# ${NOTICE}\n${stringify(manifest, { version: '1.1', aliasDuplicateObjects: false, lineWidth: 0 })}`;
}

/** A template, not a file in the chart's crds/ folder, because Helm never upgrades those. */
function toTemplate({ manifest }: Definition): string {
  const metadata = { ...manifest.metadata, annotations: { 'helm.sh/resource-policy': 'keep' } };
  return `{{- if .Values.crds.install }}\n${toYaml({ ...manifest, metadata })}{{- end }}\n`;
}

function typeOf(schema: JsonSchema): string {
  if (schema.enum) return schema.enum.map((value) => `\`${String(value)}\``).join(', ');
  if (schema['x-kubernetes-int-or-string']) return 'quantity';
  // Names have patterns too.
  const takes = (text: string): boolean => new RegExp(schema.pattern ?? '').test(text);
  if (takes('1h30m') && !takes('name')) return 'duration';
  return schema.type === 'array' ? 'list' : (schema.type ?? '');
}

function fieldsOf(schema: JsonSchema, prefix = ''): [string, JsonSchema][] {
  return Object.entries(schema.properties ?? {}).flatMap(([name, field]): [string, JsonSchema][] => [
    [prefix + name, field],
    ...fieldsOf(field.items ?? field, `${prefix}${name}${field.items ? '[]' : ''}.`),
  ]);
}

function toSection(kind: string, part: string, schema: JsonSchema): string {
  const fields = fieldsOf(schema);
  const rows = fields.map(([path, field]) => {
    const fallback =
      field.default === undefined ? '' : ` Default: ${JSON.stringify(field.default).replaceAll('"', '')}.`;
    return `| \`${path}\` | ${typeOf(field)} | ${field.description}${fallback} |`;
  });
  const checks = [[part, schema] as const, ...fields].flatMap(([path, field]) =>
    (field['x-kubernetes-validations'] ?? []).map(({ message }) => `- \`${path}\`: ${message}.`),
  );
  const table = ['| Field | Type | Meaning |', '|---|---|---|', ...rows].join('\n');
  const refused = checks.length > 0 ? ['Checked at apply:', checks.join('\n')] : [];
  return [`## ${kind} ${part}`, schema.description, table, ...refused].join('\n\n');
}

function toReference(): string {
  const sections = definitions.flatMap(({ kind, schema }) =>
    Object.entries(schema.properties ?? {}).map(([part, fields]) => toSection(kind, part, fields)),
  );
  const intro =
    'Both kinds are in `logtopic.dev/v1`, and `kubectl explain logtopic.spec` shows the same text. A quantity is ' +
    'written like `512Ki`, `100Mi` or `1.5Gi`, and a duration like `90s`, `72h`, `7d` or `1h30m`.';
  return `${[`<!-- ${NOTICE} -->`, '# LogTopic and LogPartition reference', intro, ...sections].join('\n\n')}\n`;
}

const files = new Map<string, string>([['docs/reference/crd.md', toReference()]]);
for (const definition of definitions) {
  files.set(`crds/${definition.plural}.yaml`, toYaml(definition.manifest));
  files.set(`charts/logtopic/templates/crd-${definition.plural}.yaml`, toTemplate(definition));
}

for (const [name, raw] of files) {
  // Run from source, so the package's root is one folder up.
  const filepath = fileURLToPath(new URL(`../${name}`, import.meta.url));
  const text = name.startsWith('charts/') ? raw : await format(raw, { ...(await resolveConfig(filepath)), filepath });
  if (existsSync(filepath) && readFileSync(filepath, 'utf8') === text) continue;
  if (process.argv.includes('--check')) {
    process.stderr.write(`${name} does not match the schemas. Run: npm run generate\n`);
    process.exitCode = 1;
  } else {
    writeFileSync(filepath, text);
  }
}
