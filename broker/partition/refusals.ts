import { LogtopicError } from '../../protocol/errors.ts';

/** What a broker tells a caller whose partition it cannot serve. */
export const refusals = {
  notLeader: (name: string, broker: number, why?: string): LogtopicError =>
    new LogtopicError(
      'NOT_LEADER',
      `Broker ${broker} does not lead ${name}. ${why ?? 'Ask for metadata to find the leader.'}`,
    ),

  handingOver: (name: string): LogtopicError =>
    new LogtopicError(
      'NOT_LEADER',
      `The leadership of ${name} is being handed over. Ask for metadata, and send again.`,
    ),

  notReady: (name: string): LogtopicError =>
    new LogtopicError('LEADER_NOT_READY', `The new leader of ${name} is waiting for its followers. Try again shortly.`),

  tooFewReplicas: (name: string, inSync: number, minInSync: number): LogtopicError =>
    new LogtopicError(
      'NOT_ENOUGH_REPLICAS',
      `${name} has ${inSync} working in-sync ${inSync === 1 ? 'replica' : 'replicas'}, and minInSync asks for ` +
        `${minInSync}. Writes resume when another has caught up; check the other brokers.`,
      { details: { inSync, minInSync } },
    ),

  noRoom: (name: string, brokers: readonly number[], created = false): LogtopicError =>
    new LogtopicError(
      'DISK_FULL',
      `${name} takes no records, since there is no room for them on ${brokers.length > 1 ? 'brokers' : 'broker'} ` +
        `${brokers.join(', ')}. Reads go on, and writes resume by themselves once there is room: ` +
        `${created ? 'raise createdTopics.size of its host' : 'grow the volumes'}, or shorten retention.`,
    ),

  notArchived: (name: string, { message }: LogtopicError): LogtopicError =>
    new LogtopicError(
      'DISK_FULL',
      `${name} takes no records, since the volumes are full of those that could not be archived. Writes resume by ` +
        `themselves once that is mended. ${message}`,
    ),
  storeOutOfReach: (name: string): LogtopicError =>
    new LogtopicError(
      'STORE_UNAVAILABLE',
      `An in-sync replica of ${name} has stopped confirming records, and cannot be dropped while the partition's ` +
        `status cannot be written. Writes resume when the replica, or the Kubernetes API, is back.`,
    ),

  awaitingRepair: (name: string, { details }: LogtopicError): LogtopicError =>
    new LogtopicError(
      'LEADER_NOT_READY',
      `The leader's replica of ${name} is damaged from offset ${details.from} to ${details.to}. Reads there resume ` +
        `when an undamaged replica is in sync and has taken over.`,
      { details },
    ),

  formatTooNew: (name: string, broker: number, format: number): LogtopicError =>
    new LogtopicError(
      'DATA_MISMATCH',
      `${name} has had transactions or lies partly in an archive, so it has storage format ${format}. The release on ` +
        `broker ${broker} cannot hold that, and would serve the wrong records. ` +
        'Run the newer release there too.',
    ),

  trimmed: (name: string, offset: number, startOffset: number): LogtopicError =>
    new LogtopicError(
      'OFFSET_EXPIRED',
      `Cannot read ${name} at offset ${offset}: it was trimmed, and starts at ${startOffset}. Read from there.`,
      { details: { offset, startOffset } },
    ),

  pastTheEnd: (name: string, offset: number, endOffset: number, verb = 'read'): LogtopicError =>
    new LogtopicError(
      'OFFSET_OUT_OF_RANGE',
      `Cannot ${verb} ${name} at offset ${offset}: it ends at ${endOffset}. Start from that offset or an earlier one.`,
      { details: { offset, endOffset } },
    ),
};
