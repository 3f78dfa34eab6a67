import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments, stringify } from 'yaml';
import { tempDir } from '../support/temp.ts';
import { eventually, IMAGE, list, Namespace, operator, OPERATOR_NAMESPACE, run } from './support/cluster.ts';
import { clientOf, Traffic } from './support/traffic.ts';

/** The test cluster has no Prometheus Operator, so these objects are only rendered. */
async function render() {
  const values = ['podMonitor', 'alerts', 'dashboard'].map((part) => `--set=monitoring.${part}.enabled=true`);
  const text = await run('helm', [
    'template',
    'logtopic',
    'charts/logtopic',
    '-s',
    'templates/monitoring.yaml',
    ...values,
  ]);
  const objects = parseAllDocuments(text).map((document) => document.toJS());
  return (kind: string) => objects.filter((object) => object?.kind === kind);
}

/** What the Prometheus Operator would make of a PodMonitor. Debian's Prometheus cannot discover pods by itself. */
async function targetsOf({ spec }, namespaces: string[]) {
  const pods = (await Promise.all(namespaces.map((namespace) => list('Pod', namespace)))).flat();
  return pods.flatMap(({ metadata, spec: pod, status }) => {
    const { name, namespace, labels = {}, deletionTimestamp } = metadata!;
    if (deletionTimestamp || !Object.entries(spec.selector.matchLabels).every(([key, value]) => labels[key] === value))
      return [];
    const port = pod!.containers[0]!.ports!.find((one) => one.name === spec.podMetricsEndpoints[0].port)!;
    const copied = (spec.podTargetLabels ?? []).map((key: string) => [key.replace(/\W/g, '_'), labels[key]]);
    const targets = [`${status!.podIP}:${port.containerPort}`];
    return [{ targets, labels: { namespace, pod: name, ...Object.fromEntries(copied) } }];
  });
}

async function startPrometheus(targets: object[], rules: object) {
  const dir = tempDir();
  const config = {
    global: { scrape_interval: '2s', evaluation_interval: '2s' },
    rule_files: ['rules.yaml'],
    scrape_configs: [{ job_name: 'logtopic', static_configs: targets }],
  };
  writeFileSync(join(dir, 'rules.yaml'), stringify(rules));
  writeFileSync(join(dir, 'prometheus.yaml'), stringify(config));
  const args = ['--config.file=prometheus.yaml', '--storage.tsdb.path=data', '--web.listen-address=127.0.0.1:0'];
  const child = spawn('prometheus', args, { cwd: dir, stdio: ['ignore', 'ignore', 'pipe'] });
  const exited = once(child, 'close');
  onTestFinished(async () => void (child.kill('SIGKILL'), await exited));
  let log = '';
  child.stderr.on('data', (chunk) => (log += chunk));
  await eventually(() => log).toMatch(/ready to receive/);
  const address = /Listening on" address=(\S+)/.exec(log)![1];
  return async (path: string, query: Record<string, string> = {}) => {
    const response = await fetch(`http://${address}/api/v1/${path}?${new URLSearchParams(query).toString()}`);
    const { data, error } = JSON.parse(await response.text());
    if (error) throw new Error(`${query.query}: ${error}`);
    return data;
  };
}

test('Prometheus scrapes operator and brokers, and every query of the dashboard returns data', async ({ skip }) => {
  skip(!process.env.LOGTOPIC_E2E_DIRECT, "it needs LOGTOPIC_E2E_DIRECT, to reach the pods' addresses");
  await operator.install(IMAGE, 'monitoring.scrapeAnnotations=true', 'monitoring.dashboard.enabled=true');
  const namespace = await Namespace.make();
  await namespace.apply('orders', { partitions: 2 });
  await namespace.settled('orders');
  const client = await clientOf(namespace, 'orders');
  const traffic = new Traffic(client, 'orders', 2, 'billing');
  const refused = client.producer({ topic: 'orders' });
  await expect(refused.send({ value: 'too far ahead', timestamp: 9e12 })).rejects.toMatchObject({
    code: 'INVALID_TIMESTAMP',
  });

  for (const { metadata } of [...(await operator.pods()), ...(await namespace.list('Pod'))]) {
    if (metadata!.deletionTimestamp) continue;
    expect(metadata!.annotations).toMatchObject({ 'prometheus.io/scrape': 'true', 'prometheus.io/port': '9481' });
  }
  const rendered = await render();
  const targets = await Promise.all(
    rendered('PodMonitor').map((one) => targetsOf(one, [OPERATOR_NAMESPACE, namespace.name])),
  );
  const ask = await startPrometheus(targets.flat(), rendered('PrometheusRule')[0].spec);
  const valuesOf = async (query: string) => (await ask('query', { query })).result.map(({ value }) => Number(value[1]));
  await eventually(() => valuesOf('up')).toEqual([1, 1, 1, 1, 1]);

  const text = await operator.kubectl(
    'get',
    'configmap',
    'logtopic-dashboard',
    '-o',
    'jsonpath={.data.logtopic\\.json}',
  );
  const dashboard = JSON.parse(text);
  expect(dashboard).toEqual(JSON.parse(readFileSync('charts/logtopic/files/dashboard.json', 'utf8')));
  const variables = { __rate_interval: '1m' };
  const fill = (query: string) => query.replace(/\$(\w+)/g, (_, name) => variables[name]);
  // As Grafana does: each menu is filled by a query that uses those before it.
  for (const { name, query, allValue } of dashboard.templating.list.filter(({ type }) => type === 'query')) {
    const [, series, label] = /^label_values\((.*), (\w+)\)$/.exec(fill(query))!;
    const choices = await ask(`label/${label}/values`, { 'match[]': series! });
    expect(choices).toContain(name === 'namespace' ? namespace.name : 'orders');
    variables[name] = allValue ?? choices[0];
  }
  const queries: string[] = dashboard.panels.flatMap(({ targets = [] }) => targets.map(({ expr }) => fill(expr)));
  expect(queries.length).toBeGreaterThan(30);
  const empty = async () => {
    const answers = await Promise.all(queries.map(valuesOf));
    return queries.filter((_, index) => !answers[index].some(Number.isFinite));
  };
  await eventually(empty).toEqual([]);
  expect(await valuesOf('logtopic_operator_topic_unavailable')).toContain(0);

  const health = async () => (await ask('rules')).groups[0].rules.map((rule) => `${rule.health} ${rule.state}`);
  await eventually(async () => (await health()).filter((state) => !/^ok (inactive|pending)$/.test(state))).toEqual([]);
  expect(await health()).toHaveLength(11);
  await traffic.flows();
});
