import { once } from 'node:events';
import { onTestFinished } from 'vitest';
import { WebSocket } from 'ws';

export const httpOf = (url: string) => url.replace(/^ws/, 'http');

/** A JSON route through a plain WebSocket, closed when the running test ends. */
export async function openRoute(url: string, path: string) {
  const socket = new WebSocket(`${url}/v1/topics/${path}`);
  onTestFinished(() => socket.terminate());
  const messages: ReturnType<typeof JSON.parse>[] = [];
  socket.on('message', (bytes: Buffer) => messages.push(JSON.parse(bytes.toString())));
  const closed = new Promise<number>((resolve) => socket.on('close', resolve));
  await once(socket, 'open');
  socket.on('error', () => {});
  return { socket, messages, closed, send: (message: unknown) => socket.send(JSON.stringify(message)) };
}

/** Text and bytes are sent as they are, and anything else as JSON. */
export async function post(url: string, topic: string, body: unknown, query = '') {
  const response = await fetch(`${httpOf(url)}/v1/topics/${topic}/records${query}`, {
    method: 'POST',
    headers: { 'content-type': 'application/x-www-form-urlencoded' },
    body: typeof body === 'string' || body instanceof Uint8Array ? body : JSON.stringify(body),
  });
  return { status: response.status, ...JSON.parse(await response.text()) };
}

/** Each series of a scrape, by its name and labels as printed. */
export async function scrape(metricsUrl: string) {
  const lines = (await (await fetch(metricsUrl)).text()).split('\n').filter((line) => /^\w/.test(line));
  return Object.fromEntries(lines.map((line) => [line.replace(/ \S+$/, ''), Number(line.split(' ').at(-1))]));
}
