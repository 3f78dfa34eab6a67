import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { messageOf } from '../../protocol/errors.ts';
import { note } from '../terminal/messages.ts';

/** The link has been printed, so failing to open it is no error. */
export async function openBrowser(link: string): Promise<void> {
  const program = process.env.BROWSER || (process.platform === 'darwin' ? 'open' : 'xdg-open');
  const failed = (why: string): void => note(`no browser was opened (${why}). Open the link yourself.`);
  const child = spawn(program, [link], { stdio: 'ignore', detached: true });
  child.on('exit', (code) => code && failed(`${program} exited with ${code}`)).unref();
  await once(child, 'spawn').catch((error: unknown) => failed(messageOf(error)));
}

/** Other users can see a program's arguments, so the link goes through a file that lasts until the signal aborts. */
export async function openPrivately(link: string, signal: AbortSignal): Promise<void> {
  const directory = mkdtempSync(join(tmpdir(), 'logtopic-console-'));
  signal.addEventListener('abort', () => rmSync(directory, { recursive: true, force: true }));
  const file = join(directory, 'open.html');
  const escaped = link.replace(/[&"<]/g, (character) => `&#${character.charCodeAt(0)};`);
  writeFileSync(file, `<!doctype html><meta http-equiv="refresh" content="0;url=${escaped}">\n`, { mode: 0o600 });
  await openBrowser(pathToFileURL(file).href);
}
