import type { Socket } from 'node:net';
import { LogtopicError } from '../../protocol/errors.ts';
import { shareDescriptors } from '../system/descriptors.ts';
import { descriptorLimit } from '../system/libc.ts';

/** The sockets of callers that were let in, and of their pipes. Descriptors belong to the process, and so does this. */
const held = new Set<Socket>();

export const holdDescriptor = (socket: Socket): void => void (socket.destroyed || held.add(socket));
export const releaseDescriptor = (socket: Socket): void => void held.delete(socket);

/** How many sockets each of the two ports may keep that have not been let in. */
export function waitingSocketLimit(): number {
  return Math.min(1024, Math.ceil(shareDescriptors(descriptorLimit()).sockets / 8));
}

/** Set while another caller would take descriptors that the log and the probes need. */
export function descriptorRefusal(): LogtopicError | undefined {
  const limit = descriptorLimit();
  const most = shareDescriptors(limit).sockets - 2 * waitingSocketLimit();
  if (held.size < most) return undefined;
  const message = `The broker has the ${most} connections that its limit of ${limit} open files allows. Try again later.`;
  return new LogtopicError('OVERLOADED', message);
}
