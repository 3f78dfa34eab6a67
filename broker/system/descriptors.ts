import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';
import { LogtopicError } from '../../protocol/errors.ts';
import { hasErrno } from './errno.ts';

/** What Node, its threads and the data directory's lock hold before any work. */
const PROCESS_DESCRIPTORS = 48;

/** How many descriptors each kind of use may take, so that none can starve another. */
export interface DescriptorShares {
  /** Segment files, in use or cached. */
  readonly segments: number;
  /** Connections to the metrics port, which answers the probes. */
  readonly probes: number;
  /** Connections to the clients' ports, and the pipes that they open. */
  readonly sockets: number;
}

/** An eighth stays unassigned: for checkpoints, indexes, compaction and this broker's own connections. */
export function shareDescriptors(limit: number): DescriptorShares {
  const segments = Math.min(4096, Math.floor(limit / 4));
  const probes = Math.min(256, Math.max(8, Math.floor(limit / 32)));
  const sockets = limit - PROCESS_DESCRIPTORS - segments - probes - Math.min(2048, Math.floor(limit / 8));
  return { segments, probes, sockets: Math.max(16, sockets) };
}

/** For before an `import()`: Node remembers one that failed, and never tries it again. Throws OVERLOADED. */
export function requireDescriptors(): void {
  const opened: number[] = [];
  try {
    while (opened.length < 16) opened.push(openSync(devNull, 'r'));
  } catch (cause) {
    if (!isOutOfDescriptors(cause)) return;
    throw new LogtopicError('OVERLOADED', 'The broker has no file descriptors left. Try again shortly.', { cause });
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

export const isOutOfDescriptors = (error: unknown): boolean => hasErrno(error, 'EMFILE', 'ENFILE');
