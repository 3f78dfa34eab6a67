import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';

const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');
const all = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, found]) => found!);
const alerts = read('charts/logtopic/files/alerts.yaml');
const names = all(alerts, /- alert: (\w+)/g);

test('each alert has an entry in the runbook, and can be left out', () => {
  expect(all(read('docs/how-to/runbook.md'), /^## (Logtopic\w+)$/gm)).toEqual(names);
  const { monitoring } = JSON.parse(read('charts/logtopic/values.schema.json')).properties;
  expect(monitoring.properties.alerts.properties.without.items.enum).toEqual(names);
});

test('the alerts, the dashboard and the runbook name only metrics of the reference', () => {
  const known = new Set([...all(read('docs/reference/metrics.md'), /^\| `(\w+)`/gm), 'logtopic_dev_broker_set']);
  const text = alerts + read('charts/logtopic/files/dashboard.json') + read('docs/how-to/runbook.md');
  const used = all(text, /\b(logtopic_\w+?)(?:_bucket)?\b/g);
  expect(used.length).toBeGreaterThan(names.length);
  expect(used.filter((name) => !known.has(name))).toEqual([]);
});
