/** The console's files. They hold no data, so they need no token: the page asks for all else over the wire route. */
import { readFile } from 'node:fs/promises';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createRequire } from 'node:module';
import { LogtopicError } from '../../../protocol/errors.ts';
import { errorBody, respond } from './responses.ts';

const FILES = new Map<string, readonly [file: string, type: string]>([
  ['/console/', ['index.html', 'text/html']],
  ['/console/main.js', ['main.js', 'text/javascript']],
  ['/console/style.css', ['style.css', 'text/css']],
  ['/console/icon.svg', ['icon.svg', 'image/svg+xml']],
]);

const POLICY = [
  "default-src 'none'",
  ...['script', 'style', 'img', 'connect'].map((kind) => `${kind}-src 'self'`),
  ...['base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map((directive) => `${directive} 'none'`),
  "require-trusted-types-for 'script'",
].join('; ');

/** Each is read when first asked for, and all responses share that copy. */
const contents = new Map<string, Promise<Buffer>>();

/** Answers if the request is for the console, and says whether it was. */
export async function serveConsole({ url = '', method }: IncomingMessage, response: ServerResponse): Promise<boolean> {
  const path = url.split('?', 1)[0]!;
  if (method !== 'GET' && method !== 'HEAD') return false;
  if (path === '/' || path === '/console') {
    // Relative, as is every address in the page, so that it works under any path of an Ingress.
    response.writeHead(302, { location: 'console/' }).end();
    return true;
  }
  const [file, type] = FILES.get(path) ?? [];
  if (file === undefined) return false;
  try {
    if (!contents.has(file))
      contents.set(file, readFile(createRequire(import.meta.url).resolve(`#built/console/${file}`)));
    const body = await contents.get(file)!;
    response.writeHead(200, {
      'content-type': `${type}; charset=utf-8`,
      'content-length': body.length,
      'content-security-policy': POLICY,
      'cache-control': 'no-cache',
      'cross-origin-opener-policy': 'same-origin',
      'referrer-policy': 'no-referrer',
      'x-content-type-options': 'nosniff',
    });
    response.end(body);
  } catch {
    contents.delete(file);
    const message = `The console's ${file} cannot be read from this installation. In a checkout, run: npm run build`;
    respond(response, 500, errorBody(new LogtopicError('INVALID_CONFIG', message)));
  }
  return true;
}
