// Preloaded into `logtopic serve`. Each broker process runs the release whose folder the file RELEASES names for it.
import { readFileSync } from 'node:fs';
import process from 'node:process';
import { pathToFileURL } from 'node:url';
import { isMainThread } from 'node:worker_threads';

if (isMainThread && process.argv[1].endsWith('child.js')) {
  const { broker } = JSON.parse(process.argv[2]);
  const home = JSON.parse(readFileSync(process.env.RELEASES, 'utf8'))[broker];
  process.stderr.write(`process ${process.pid} runs ${home}\n`);
  // It ends the process itself, so the entry point that `serve` named is never reached.
  await import(pathToFileURL(`${home}/dist/bundle/child.js`).href);
}
