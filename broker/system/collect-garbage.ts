import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

let collect: NodeJS.GCFunction | undefined;

function collector(): NodeJS.GCFunction {
  if (!collect) setFlagsFromString('--expose-gc');
  return (collect ??= runInNewContext('gc') as NodeJS.GCFunction);
}

/** A full collection, now. Left to itself, the collector lets large buffers pile up beyond a small container's limit. */
export function collectGarbage(): void {
  collector()();
}

/** Frees only what was made lately, which is far cheaper. */
export function collectYoungGarbage(): void {
  collector()({ type: 'minor' });
}
