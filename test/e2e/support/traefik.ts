import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { freePorts } from '../../support/apache-kafka.ts';
import { tempDir } from '../../support/temp.ts';

/**
 * A real Traefik on loopback, which passes HTTP on to `backend` while that answers /healthz. It serves it under `path`,
 * and gives that URL.
 */
export async function startTraefik(backend: string, path = '') {
  const [port] = await freePorts(1);
  const routes = join(tempDir(), 'routes.yaml');
  const loadBalancer = {
    servers: [{ url: backend }],
    healthCheck: { path: '/healthz', interval: '1s', timeout: '10s' },
  };
  const http = {
    routers: { all: { rule: `PathPrefix(\`${path}/\`)`, service: 'brokers', ...(path && { middlewares: ['strip'] }) } },
    ...(path && { middlewares: { strip: { stripPrefix: { prefixes: [path] } } } }),
    services: { brokers: { loadBalancer } },
  };
  writeFileSync(routes, JSON.stringify({ http }));
  const child = spawn('traefik', [
    `--entryPoints.web.address=127.0.0.1:${port}`,
    `--providers.file.filename=${routes}`,
    '--global.checkNewVersion=false',
    '--global.sendAnonymousUsage=false',
    '--accessLog',
  ]);
  let log = '';
  for (const stream of [child.stdout, child.stderr])
    stream.on('data', (chunk) => (log = (log + String(chunk)).slice(-100_000)));
  await once(child, 'spawn');
  onTestFinished(() => void child.kill('SIGKILL'));
  const url = `http://127.0.0.1:${port}${path}`;
  const health = () => fetch(`${url}/healthz`).then((response) => response.text(), String);
  await expect.poll(health, { timeout: 180_000, interval: 400 }).toMatch(/^ok/);
  return { url, log: () => log };
}
