/** Gives the real kubectl and `kubectl logtopic` the same files, variables and flags, and compares what they send. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { CLI } from '../support/cli.ts';
import { program } from '../support/programs.ts';
import { tempDir } from '../support/temp.ts';
import { execute } from './server.ts';
import { idToken, startWitness } from './witness.ts';
import type { Seen } from './witness.ts';

interface Setting {
  /** By path. The default kubeconfig is `.kube/config`. */
  files: Record<string, string | object>;
  env?: Record<string, string>;
  flags?: string;
}

const witness = await startWitness();
afterAll(witness.stop);
const { ca, ports, proxies } = witness;
const ann = await witness.issue('ann');
const NO_CA = { 'certificate-authority-data': undefined };

/** Its cluster, user and context are all called `name`. */
function config(server: 'a' | 'b', { name = server, cluster = {}, user = { token: server }, context = {} } = {}) {
  const address = { server: `https://127.0.0.1:${ports[server]}`, 'certificate-authority-data': btoa(ca) };
  return {
    'current-context': name,
    clusters: [{ name, cluster: { ...address, ...cluster } }],
    users: [{ name, user }],
    contexts: [{ name, context: { cluster: name, user: name, ...context } }],
  };
}

const one = (parts: Parameters<typeof config>[1], files = {}): Setting => ({
  files: { '.kube/config': config('a', parts), ...files },
});
const listed = (KUBECONFIG: string, files: Setting['files']): Setting => ({ files, env: { KUBECONFIG } });
const both = (flags: string) => ({
  ...listed('a:b', { a: config('a'), b: config('b'), ca, cert: ann.cert, key: ann.key }),
  flags,
});
const at = (server: string, more: Partial<Seen> = {}) => ({
  server,
  namespace: 'default',
  authorization: `Bearer ${server}`,
  ...more,
});
const bearing = (token: string) => at('a', { authorization: `Bearer ${token}` });
const byCertificate = at('a', { authorization: undefined, certificate: 'DNS:ann' });

/** Go never takes a proxy to a loopback address. This one leads to the same servers, and is not among those. */
const remote = { server: `https://0.0.0.0:${ports.a}`, 'tls-server-name': 'api.test' };
const proxied = (env: Record<string, string>, cluster = {}) => ({
  ...one({ cluster: { ...remote, ...cluster } }),
  env,
});

const V1 = 'client.authentication.k8s.io/v1';
const answer = (status: string, version = V1) =>
  `printf '{"apiVersion": "${version}", "kind": "ExecCredential", "status": %s}' ${status}`;
const tokenOf = (word: string, version = V1) => answer(`"{\\"token\\": \\"${word}\\"}"`, version);
const plugin = (script: string, exec = {}, user = {}, cluster = {}) =>
  one(
    {
      cluster,
      user: { exec: { apiVersion: V1, command: './login', interactiveMode: 'IfAvailable', ...exec }, ...user },
    },
    { '.kube/login': `#!/bin/sh\n${script}\n` },
  );
const oidc = (token: string) => {
  const settings = { 'idp-issuer-url': witness.issuer, 'idp-certificate-authority-data': btoa(ca), 'client-id': 'cli' };
  return one({
    user: { 'auth-provider': { name: 'oidc', config: { ...settings, 'id-token': token, 'refresh-token': 'first' } } },
  });
};

/** What both must send, or what ours must say while neither sends anything. */
const CASES: [string, Setting, Seen | string][] = [
  ['the default file', one({ context: { namespace: 'shop' } }), at('a', { namespace: 'shop' })],
  ['the first current context', both(''), at('a')],
  [
    'a first file with no current context',
    listed('a:b', { a: { ...config('a'), 'current-context': '' }, b: config('b') }),
    at('b'),
  ],
  [
    'one name in two files',
    listed('a:b', { a: config('a', { name: 'x' }), b: config('b', { name: 'x', context: { namespace: 'no' } }) }),
    at('a'),
  ],
  ['missing, empty and repeated files', listed('none::empty:b:b', { empty: '', b: config('b') }), at('b')],
  [
    'entries from several files',
    listed('x:a:b', {
      x: config('a', { name: 'x', context: { cluster: 'b', user: 'a' } }),
      a: config('a'),
      b: config('b'),
    }),
    at('b', { authorization: 'Bearer a' }),
  ],
  [
    'empty lists',
    listed('x:b', { x: 'clusters: null\nusers:\ncontexts: []\npreferences: {}', b: config('b') }),
    at('b'),
  ],
  ['a broken file', listed('a:b', { a: config('a'), b: 'users: [{token: secret' }), 'Cannot read the kubeconfig b'],
  [
    'one name twice in a file',
    listed('a', { a: { ...config('a'), users: [{ name: 'a' }, { name: 'a' }] } }),
    'two of its users',
  ],
  [
    'a current context that is not there',
    listed('a', { a: { ...config('a'), 'current-context': 'gone' } }),
    'no context "gone"',
  ],
  ['--kubeconfig', both('--kubeconfig b'), at('b')],
  ['a missing --kubeconfig', both('--kubeconfig none'), 'Cannot read the kubeconfig none'],
  ['--context and -n', both('--context b -n shop'), at('b', { namespace: 'shop' })],
  ['--cluster', both('--cluster b'), at('b', { authorization: 'Bearer a' })],
  ['--user', both('--user b'), bearing('b')],
  ['an unknown --user', both('--user c'), 'no user "c"'],
  [
    '--server, with a path',
    both(`--server https://127.0.0.1:${ports.b}/k8s/c-1/`),
    at('b', { authorization: 'Bearer a', prefix: '/k8s/c-1' }),
  ],
  ['--token', both('--token given'), bearing('given')],
  [
    '--as',
    both('--as ann --as-group x --as-group y --as-uid 7'),
    at('a', { as: 'impersonate-group,x, y impersonate-uid,7 impersonate-user,ann' }),
  ],
  ['--as-group alone', both('--as-group x'), 'also name a user'],
  [
    'certificates as flags',
    both('--certificate-authority ca --client-certificate cert --client-key key'),
    at('a', { certificate: 'DNS:ann' }),
  ],
  ['a wrong --tls-server-name', both('--tls-server-name other.test'), 'does not match'],
  ['--insecure-skip-tls-verify', both('--tls-server-name other.test --insecure-skip-tls-verify'), at('a')],
  ['an address as the server name', one({ cluster: { ...remote, 'tls-server-name': '127.0.0.1' } }), at('a')],
  ['a CA that is not known', one({ cluster: NO_CA }), 'unable to'],
  ["the system's CAs", { ...one({ cluster: NO_CA }, { ca }), env: { SSL_CERT_FILE: 'ca' } }, at('a')],
  ['a CA and no checks at once', one({ cluster: { 'insecure-skip-tls-verify': true } }), 'Remove one'],
  [
    'plain HTTP, which carries no token',
    one({ cluster: { server: `http://127.0.0.1:${ports.plain}` } }),
    at('plain', { authorization: undefined }),
  ],
  [
    'paths beside their file',
    listed('x:sub/a', {
      x: '{}',
      'sub/a': config('a', {
        cluster: { ...NO_CA, 'certificate-authority': '../ca' },
        user: { 'client-certificate': 'cert', 'client-key': 'key' },
      }),
      ...{ ca, 'sub/cert': ann.cert, 'sub/key': ann.key },
    }),
    byCertificate,
  ],
  [
    'certificates as data',
    one({ user: { 'client-certificate-data': btoa(ann.cert), 'client-key-data': btoa(ann.key) } }),
    byCertificate,
  ],
  ['tokenFile', one({ user: { tokenFile: 'token' } }, { '.kube/token': 'filed\n' }), bearing('filed')],
  [
    'tokenFile and token',
    one({ user: { tokenFile: 'token', token: 'a' } }, { '.kube/token': 'filed' }),
    bearing('filed'),
  ],
  ['a missing tokenFile', one({ user: { tokenFile: 'token' } }), "the kubeconfig's tokenFile"],
  [
    'a password',
    one({ user: { username: 'ann', password: 'x' } }),
    at('a', { authorization: `Basic ${btoa('ann:x')}` }),
  ],
  [
    'impersonation in the file',
    one({ user: { token: 'a', as: 'ann', 'as-user-extra': { 'a.b/c': ['d'] } } }),
    at('a', { as: 'impersonate-extra-a.b%2fc,d impersonate-user,ann' }),
  ],
  [
    'HTTPS_PROXY',
    proxied({ HTTPS_PROXY: `http://me:p%40ss@${proxies.http}` }),
    at('a', { proxy: `http Basic ${btoa('me:p@ss')}` }),
  ],
  [
    'https_proxy with no scheme',
    proxied({ https_proxy: proxies.http, NO_PROXY: '0.0.0.0:1,.test' }),
    at('a', { proxy: 'http' }),
  ],
  [
    'a proxy that speaks TLS',
    proxied({ HTTPS_PROXY: `https://${proxies.https}` }, { 'tls-server-name': '127.0.0.1' }),
    at('a', { proxy: 'https' }),
  ],
  ['HTTP_PROXY alone', proxied({ HTTP_PROXY: proxies.http }), at('a')],
  ['NO_PROXY with a range', proxied({ HTTPS_PROXY: proxies.http, NO_PROXY: 'x.test, 0.0.0.0/8' }), at('a')],
  ['loopback, which takes no proxy', { ...one({}), env: { HTTPS_PROXY: proxies.http } }, at('a')],
  [
    'proxy-url',
    proxied({ HTTPS_PROXY: proxies.http, NO_PROXY: '*' }, { 'proxy-url': `socks5://${proxies.socks}` }),
    at('a', { proxy: 'socks' }),
  ],
  [
    'a plugin, with its arguments and variables',
    plugin(tokenOf('$1-$WHO'), { args: ['x'], env: [{ name: 'WHO', value: 'y' }] }),
    bearing('x-y'),
  ],
  [
    'a plugin of v1beta1',
    plugin(tokenOf('old', `${V1}beta1`), { apiVersion: `${V1}beta1`, interactiveMode: undefined }),
    bearing('old'),
  ],
  [
    'a plugin that gives a certificate',
    plugin(answer(`'${JSON.stringify({ clientCertificateData: ann.cert, clientKeyData: ann.key })}'`)),
    byCertificate,
  ],
  ['a plugin beside a token', plugin('exit 1', {}, { token: 'a' }), at('a')],
  ['a plugin that fails', plugin('echo Your session ended >&2; exit 3'), 'Your session ended'],
  [
    'a plugin that is not installed',
    plugin('', { command: 'no-such-login', installHint: 'Ask IT.' }),
    'is not installed. Ask IT.',
  ],
  ['a plugin that needs a terminal', plugin(tokenOf('a'), { interactiveMode: 'Always' }), 'needs a terminal'],
  ['a plugin of another version', plugin(tokenOf('a', `${V1}beta1`)), 'did not answer in'],
  ['an OIDC token', oidc(idToken('ann', 4e9)), bearing(idToken('ann', 4e9))],
];

/** A home for one run. The variables are complete, so nothing of this machine's own settings is used. */
function prepare({ files, env, flags = '' }: Setting, ours: boolean) {
  const cwd = tempDir();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, name)), { recursive: true });
    writeFileSync(join(cwd, name), typeof content === 'string' ? content : JSON.stringify(content), { mode: 0o700 });
  }
  symlinkSync(CLI, join(cwd, 'kubectl-logtopic'));
  const unset = Object.fromEntries(Object.keys(process.env).map((name) => [name, undefined]));
  // Without KUBERNETES_MASTER, a kubectl that finds no cluster would try a port that is not the test's.
  const own = { HOME: cwd, PATH: '/usr/bin:/bin', KUBERNETES_MASTER: `http://127.0.0.1:${ports.plain}` };
  const command = ours
    ? [process.execPath, join(cwd, 'kubectl-logtopic'), 'describe']
    : [program('kubectl'), 'get', 'pods'];
  const words = (ours ? flags.replace('--token', '--kube-token') : flags).split(' ').filter(Boolean);
  return { cwd, env: { ...unset, ...own, ...env }, command: [...command, ...words] };
}

async function run(setting: Setting, ours: boolean) {
  const { command, ...options } = prepare(setting, ours);
  let stderr = '';
  const seen = await witness.watch(async () => ({ stderr } = await execute(command[0]!, command.slice(1), options)));
  return { seen, stderr, read: (file: string) => readFileSync(join(options.cwd, file), 'utf8') };
}

test.each(CASES)('%s', async (_, setting, expected) => {
  const [theirs, ours] = [await run(setting, false), await run(setting, true)];
  const sent = typeof expected === 'string' ? undefined : expected;
  expect(theirs.seen, theirs.stderr).toEqual(sent);
  expect(ours.seen, ours.stderr).toEqual(sent);
  if (typeof expected === 'string') expect(ours.stderr).toContain(expected);
  expect(ours.stderr).not.toContain('secret');
});

test('a plugin is told the same, and is run once', async () => {
  const extensions = [{ name: 'client.authentication.k8s.io/exec', extension: { audience: 'x' } }];
  const setting = plugin(
    `echo "$KUBERNETES_EXEC_INFO" >>told; ${tokenOf('a')}`,
    { provideClusterInfo: true },
    {},
    { extensions },
  );
  const [theirs, ours] = [await run(setting, false), await run(setting, true)];
  expect(JSON.parse(ours.read('told'))).toEqual(JSON.parse(theirs.read('told')));
});

test.each([false, true])('an OIDC token that has expired is renewed and stored (ours: %s)', async (ours) => {
  const { seen, read } = await run(oidc(idToken('ann', 1)), ours);
  expect(seen).toEqual(bearing(witness.renewed));
  expect(read('.kube/config')).toMatch(/refresh-token"?: "?second/);
});

test.each([false, true])("a plugin's prompt shows on the terminal, and gets its answer (ours: %s)", async (ours) => {
  const { command, ...options } = prepare(plugin(`printf 'Code: ' >&2; read code; ${tokenOf('$code')}`), ours);
  const seen = await witness.watch(async () => {
    const terminal = spawn('script', ['-qec', command.map((word) => `'${word}'`).join(' '), '/dev/null'], options);
    onTestFinished(() => void terminal.kill());
    let screen = '';
    terminal.stdout.on('data', (chunk) => (screen += String(chunk)));
    await expect.poll(() => screen).toContain('Code: ');
    terminal.stdin.write('123456\n');
    await once(terminal, 'close');
  });
  expect(seen).toEqual(bearing('123456'));
});
