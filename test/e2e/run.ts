/**
 * Runs the cluster tests: against the cluster of `KUBECONFIG` if that is set, and otherwise in a new `kind` cluster.
 * They drain and kill nodes, so give them a cluster that nobody needs. Arguments go on to vitest.
 * docs/internals/contributing.md lists the environment variables.
 */
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const KIND_CONFIG = {
  kind: 'Cluster',
  apiVersion: 'kind.x-k8s.io/v1alpha4',
  nodes: [
    { role: 'control-plane' },
    ...[1, 2, 3].map((zone) => ({ role: 'worker', labels: { 'topology.kubernetes.io/zone': `zone${zone}` } })),
  ],
};

function fail(message: string): never {
  process.stderr.write(`${message}\n`);
  process.exit(1);
}

function needs(programs: string[], hint = '') {
  const missing = programs.filter((program) => spawnSync(program, ['--help'], { stdio: 'ignore' }).error);
  if (missing.length > 0) fail(`The cluster tests need these programs on the PATH: ${missing.join(', ')}.${hint}`);
}

function run(program: string, args: string[], input?: string) {
  execFileSync(program, args, { input, stdio: [input ? 'pipe' : 'ignore', 'inherit', 'inherit'] });
}

function test(env: Record<string, string>) {
  const options = { stdio: 'inherit', env: { ...process.env, ...env } } as const;
  const installed = spawnSync('kubectl', ['get', 'logtopics.logtopic.dev', '-A', '-o', 'name'], { env: options.env });
  if (String(installed.stdout).trim() !== '') {
    fail('This cluster has LogTopics, and the tests would disrupt them. Use an empty cluster, or delete them first.');
  }
  try {
    return spawnSync('npx', ['vitest', 'run', '--project', 'e2e', ...process.argv.slice(2)], options).status ?? 1;
  } finally {
    spawnSync('helm', ['uninstall', 'logtopic', '-n', 'logtopic-e2e', '--ignore-not-found'], options);
  }
}

function testInKind() {
  needs(['kind', 'docker'], ' Or set KUBECONFIG and LOGTOPIC_E2E_IMAGE to use a cluster of your own.');
  const dir = mkdtempSync(join(tmpdir(), 'logtopic-e2e-'));
  const [name, kubeconfig] = [`logtopic-e2e-${process.pid}`, join(dir, 'kubeconfig')];
  const image = process.env.LOGTOPIC_E2E_IMAGE ?? 'logtopic:e2e';
  const cluster = ['--name', name, '--kubeconfig', kubeconfig];
  // Ctrl-C reaches the child, and the cluster is then removed below.
  process.on('SIGINT', () => {});
  try {
    if (!process.env.LOGTOPIC_E2E_IMAGE) run('docker', ['build', '--tag', image, '.']);
    run('kind', ['create', 'cluster', ...cluster, '--wait', '5m', '--config', '-'], JSON.stringify(KIND_CONFIG));
    const previous = process.env.LOGTOPIC_E2E_PREVIOUS_IMAGE;
    run('kind', ['load', 'docker-image', image, ...(previous ? [previous] : []), '--name', name]);
    return test({
      KUBECONFIG: kubeconfig,
      LOGTOPIC_E2E_IMAGE: image,
      // A kind node is a container of the same name.
      LOGTOPIC_E2E_KILL_NODE: 'docker kill',
      LOGTOPIC_E2E_START_NODE: 'docker start',
      LOGTOPIC_E2E_CUT_NODE: 'docker pause',
      LOGTOPIC_E2E_HEAL_NODE: 'docker unpause',
    });
  } finally {
    run('kind', ['delete', 'cluster', ...cluster]);
    rmSync(dir, { recursive: true });
  }
}

needs(['kubectl', 'helm', 'prometheus', 'promtool']);
if (process.env.KUBECONFIG && !process.env.LOGTOPIC_E2E_IMAGE) {
  fail('KUBECONFIG is set, so set LOGTOPIC_E2E_IMAGE too, to an image of this source that its nodes can run.');
}
process.exitCode = process.env.KUBECONFIG ? test({}) : testInKind();
