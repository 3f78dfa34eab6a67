/** A page in headless Chromium. Playwright would copy every WebSocket message out of it, and slow a search manyfold. */
import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { WebSocket } from 'ws';
import { findChromium } from '../../test/support/chromium.ts';
import { until } from '../harness.ts';
import type { Bench } from '../harness.ts';
import { Server } from '../server.ts';

const FLAGS = [
  '--headless',
  '--no-sandbox',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-extensions',
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  '--remote-debugging-port=0',
  '--window-size=1280,800',
];

interface Answer {
  readonly error?: object;
  readonly result?: { readonly result?: { readonly value?: unknown }; readonly exceptionDetails?: object };
}

/** Gives the script's value, once that has resolved. One may run at a time. */
export type RunInPage = <T>(script: string) => Promise<T>;

export async function openPage(bench: Bench, url: string): Promise<RunInPage> {
  const server = new Server(bench, findChromium(), [...FLAGS, `--user-data-dir=${await bench.directory()}`], {});
  let host = '';
  server.onLine((line) => (host ||= /DevTools listening on ws:\/\/([^/]+)/.exec(line)?.[1] ?? ''));
  await server.printed(/DevTools listening on .*\n/);
  bench.defer(() => server.stop());
  const tab = await fetch(`http://${host}/json/new`, { method: 'PUT' });
  const socket = new WebSocket(((await tab.json()) as { webSocketDebuggerUrl: string }).webSocketDebuggerUrl);
  bench.defer(() => socket.terminate());
  await once(socket, 'open');

  const call = async (method: string, params: object): Promise<unknown> => {
    socket.send(JSON.stringify({ id: 1, method, params }));
    const [bytes] = (await once(socket, 'message', { signal: AbortSignal.timeout(600_000) })) as [Buffer];
    const { error, result } = JSON.parse(bytes.toString()) as Answer;
    const failure = error ?? result?.exceptionDetails;
    if (failure) throw new Error(`The page failed: ${JSON.stringify(failure)}`);
    return result?.result?.value;
  };
  const run: RunInPage = <T>(expression: string) =>
    call('Runtime.evaluate', { expression, awaitPromise: true, returnByValue: true }) as Promise<T>;
  // A browser is busy for a while after its start, which is no part of any page's time.
  await delay(bench.size({ full: 4_000, quick: 4_000, smoke: 0 }));
  await call('Page.navigate', { url });
  await until('the page to load', () => run<boolean>("location.protocol === 'http:'").catch(() => false));
  return run;
}
