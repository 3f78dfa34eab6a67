import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

type Collect = (options?: { type: 'minor' }) => void;

let collect: Collect | undefined;
let limitRaised = false;

function collector(): Collect {
  if (!collect) setFlagsFromString('--expose-gc');
  return (collect ??= runInNewContext('gc') as Collect);
}

/** A full collection, now. Left to itself, the collector lets large buffers pile up beyond a small container's limit. */
export function collectGarbage(): void {
  collector()();
}

/** Frees short-lived buffers in about a millisecond. Left to pile up, they cost a full collection for every few MiB. */
export function collectYoungGarbage(): void {
  // A small heap's limit is otherwise so near that a full one comes first.
  if (!limitRaised) setFlagsFromString('--heap-growing-percent=200');
  limitRaised = true;
  collector()({ type: 'minor' });
}
