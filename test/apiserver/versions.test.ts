import { spawn } from 'node:child_process';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { readTopics } from '../../crds/read.ts';
import { resolveTopic } from '../../crds/resolve.ts';
import { hasCode } from '../../protocol/errors.ts';
import { CLI, logtopic } from '../support/cli.ts';
import { startApiServer, VERSIONS } from './server.ts';
import type { ApiServer } from './server.ts';
import { GOOD, INVALID, REFUSED, toYaml } from './topics.ts';
import type { Sample } from './topics.ts';

const OPTIONAL_VALUES = {
  watchNamespaces: ['default', 'kube-public'],
  replicaCount: 2,
  imagePullSecrets: [{ name: 'registry' }],
  monitoring: {
    scrapeAnnotations: true,
    podMonitor: { enabled: true, labels: { release: 'prometheus' } },
    alerts: { enabled: true, without: ['LogtopicSlowFsync'], runbookUrl: 'https://example.com/runbook' },
    dashboard: { enabled: true, namespace: 'default' },
  },
  podLabels: { team: 'data' },
  podAnnotations: { 'example.com/note': 'text' },
  nodeSelector: { disk: 'ssd' },
  tolerations: [{ key: 'dedicated', operator: 'Exists' }],
  affinity: {
    podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: 'zone', labelSelector: {} }] },
  },
  priorityClassName: 'high',
};

/** The Prometheus Operator's kinds, with no schema. */
const monitoringCrd = (kind: string) => ({
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: `${kind.toLowerCase()}s.monitoring.coreos.com` },
  spec: {
    group: 'monitoring.coreos.com',
    scope: 'Namespaced',
    names: { kind, plural: `${kind.toLowerCase()}s` },
    versions: [
      {
        ...{ name: 'v1', served: true, storage: true },
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
});

const labelOf = (sample: Sample) => JSON.stringify(sample).slice(0, 200);

function planTakes(sample: Sample) {
  try {
    return readTopics([{ file: 'f', text: toYaml(sample, 'orders') }], { forCluster: true }).length === 1;
  } catch (error) {
    if (hasCode(error, 'INVALID_CONFIG')) return false;
    throw error;
  }
}

test('the oldest version tested is the oldest that the chart allows', () => {
  expect(readFileSync('charts/logtopic/Chart.yaml', 'utf8')).toContain(`'>=${VERSIONS[0]!.replace(/\d+$/, '0-0')}'`);
});

test('plan takes the good topics, and refuses those that the API server or the operator would', () => {
  expect(GOOD.filter((sample) => !planTakes(sample)).map(labelOf)).toEqual([]);
  expect([...REFUSED, ...INVALID].filter(planTakes).map(labelOf)).toEqual([]);
});

describe.each(VERSIONS)('Kubernetes %s', (version) => {
  let server: ApiServer;
  const fine = { ok: true, stderr: '' };
  beforeAll(async () => {
    server = await startApiServer(version);
    const installed = await server.helm(['install', 'logtopic', 'charts/logtopic', '-n', 'default']);
    expect(installed).toMatchObject(fine);
    expect(await server.kubectl(['wait', '--for=condition=Established', 'crd', '--all'])).toMatchObject(fine);
  });
  afterAll(() => server.stop());

  /** What the server would store of each sample, or `undefined`. */
  async function stored(group: string, samples: Sample[]) {
    const dir = join(server.dir, group);
    mkdirSync(dir);
    samples.forEach((sample, at) => writeFileSync(join(dir, `${at}.yaml`), toYaml(sample, `t${at}`)));
    const { stdout, stderr } = await server.kubectl(['apply', '--dry-run=server', '-f', dir, '-o', 'json']);
    const printed = JSON.parse(stdout || '{"items": []}');
    const items: { metadata: { name: string }; spec: object }[] = printed.items ?? [printed];
    const objects = samples.map(({ name }, at) => items.find(({ metadata }) => metadata.name === (name ?? `t${at}`)));
    return { objects, stderr };
  }

  test('takes the CRDs as files', async () => {
    const files = ['-f', 'crds/logtopics.yaml', '-f', 'crds/logpartitions.yaml'];
    const applied = await server.kubectl(['apply', '--server-side', '--force-conflicts', '--dry-run=server', ...files]);
    expect(applied).toMatchObject(fine);
  });

  test('takes the chart with every optional value, and its pod at the restricted level', async () => {
    const crds = { apiVersion: 'v1', kind: 'List', items: ['PodMonitor', 'PrometheusRule'].map(monitoringCrd) };
    expect(await server.kubectl(['create', '-f', '-'], JSON.stringify(crds))).toMatchObject(fine);
    await server.kubectl(['wait', '--for=condition=Established', 'crd', '--all']);
    await server.kubectl(['label', 'namespace', 'default', 'pod-security.kubernetes.io/warn=restricted']);
    const values = join(server.dir, 'values.json');
    writeFileSync(values, JSON.stringify(OPTIONAL_VALUES));
    const release = ['logtopic', 'charts/logtopic', '-n', 'default', '-f', values];
    expect(await server.helm(['upgrade', ...release])).toMatchObject(fine);
    // Helm lets an unknown field pass.
    const { stdout: objects } = await server.helm(['get', 'manifest', 'logtopic', '-n', 'default']);
    const strictly = [
      'apply',
      '--server-side',
      '--force-conflicts',
      '--dry-run=server',
      '--validate=strict',
      '-f',
      '-',
    ];
    expect(await server.kubectl(strictly, objects)).toMatchObject({
      ...fine,
      stdout: expect.stringContaining('podmonitor'),
    });
  });

  test('takes the good topics', async () => {
    const { objects, stderr } = await stored('good', GOOD);
    expect(stderr).toBe('');
    expect(objects.map((object) => resolveTopic(object!.metadata.name, object!.spec))).toHaveLength(GOOD.length);
  });

  test('refuses the bad topics, each by a rule that runs', async () => {
    const { objects, stderr } = await stored('refused', REFUSED);
    expect(REFUSED.filter((_, at) => objects[at]).map(labelOf)).toEqual([]);
    expect(stderr).toContain('must be a size of at least 1Ki');
    expect(stderr).not.toContain('no such overload');
  });

  test('leaves to the operator only topics that the operator refuses', async () => {
    const { objects, stderr } = await stored('invalid', INVALID);
    expect(stderr).toBe('');
    for (const object of objects)
      expect(() => resolveTopic(object!.metadata.name, object!.spec)).toThrow(/Give|Write|Shorten/);
  });

  test.each([
    ['partitions: 3, hostedBy: host', undefined, true],
    ['partitions: 1, hostedBy: host', undefined, false],
    ['partitions: 2', undefined, false],
    ['', 'my_topic', false],
  ])('logtopic plan agrees with it on changing a guest to {%s}, named %s', async (spec, name, ok) => {
    const live = `${toYaml({}, 'host')}---\n${toYaml({ spec: 'partitions: 2, hostedBy: host' }, 'guest')}`;
    expect(await server.kubectl(['apply', '-f', '-'], live)).toMatchObject(fine);
    const input = toYaml({ spec, name }, 'guest');
    const applied = await server.kubectl(['apply', '--dry-run=server', '-f', '-'], input);
    const planned = await logtopic(['plan', '-f', '-', '--kubeconfig', server.kubeconfig], { input });
    expect([applied.ok, planned.code]).toEqual([ok, ok ? 0 : 1]);
  });

  test('takes all that the operator makes for a topic, and its lease', async () => {
    await server.kubectl(['create', 'namespace', 'shop']);
    const spec = 'brokers: {kafka: true}, access: {tls: {enabled: true}, networkPolicy: {enabled: true}}';
    expect(await server.kubectl(['apply', '-n', 'shop', '-f', '-'], toYaml({ spec }, 'orders'))).toMatchObject(fine);
    const flags = ['--broker-image=logtopic:1', '--watch-namespace=shop', '--lease=shop/operator', '--metrics-port=0'];
    const operator = spawn(process.execPath, [CLI, 'operator', ...flags, `--kubeconfig=${server.kubeconfig}`], {
      stdio: 'ignore',
    });
    onTestFinished(() => void operator.kill('SIGKILL'));
    const get = async (object: string, path: string) =>
      (await server.kubectl(['get', '-n', 'shop', object, '-o', `jsonpath={${path}}`])).stdout;
    const slowly = { timeout: 180_000, interval: 1000 };
    // It is made last, and only if all else was taken.
    await expect
      .poll(() => get('statefulset/orders', '.spec.template.spec.securityContext.fsGroup'), slowly)
      .toBe('1000');
    expect(await get('service/orders', '.spec.ports[*].appProtocol')).toBe('kubernetes.io/wss tcp');
    await expect.poll(() => get('logtopic/orders', '.status.conditions[*].reason'), slowly).toContain('Starting');
    const renewed = await get('lease/operator', '.spec.renewTime');
    await expect.poll(() => get('lease/operator', '.spec.renewTime'), slowly).not.toBe(renewed);
  });
});
