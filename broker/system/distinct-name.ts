import { createHash } from 'node:crypto';

/** A short file name that differs from any other name's in more than letter case, for a disk that ignores that. */
export function distinctName(name: string): string {
  return `${name.slice(0, 150)}~${createHash('sha256').update(name).digest('hex').slice(0, 16)}`;
}
