import { COORDINATOR_TOPIC, MAX_NAME_LENGTH } from '../../protocol/messages/group.ts';
import type { groupMessages, GroupTarget } from '../../protocol/messages/group.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import { ADMIN_TIMEOUT_MS } from '../admin.ts';
import type { Cluster, WaitOptions } from '../cluster/cluster.ts';
import { invalid, topicName, wholeNumber } from '../options.ts';
import { checkPosition } from '../consumer/position.ts';
import type { Position } from '../consumer/position.ts';

export type GroupSummary = Reply<'groupList'>['groups'][number];
export type GroupDescription = { readonly group: string } & Reply<'groupDescribe'>;
export type GroupReset = Reply<'groupReset'>;

export interface ResetTarget {
  topic: string;
  /** Default: all. */
  partition?: number | undefined;
  to: Position;
}

/** Looks at and changes the groups of a broker set. */
export class GroupAdmin {
  readonly #cluster: Cluster;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /** All groups, or those that read `topic`, by name. */
  async list({ topic, ...wait }: WaitOptions & { topic?: string | undefined } = {}): Promise<readonly GroupSummary[]> {
    return (await this.#call('groupList', { topic: topic === undefined ? topic : topicName(topic) }, wait)).groups;
  }

  /** Its members, and each partition's owner, committed offset and lag. */
  async describe(group: string, wait: WaitOptions = {}): Promise<GroupDescription> {
    return { group, ...(await this.#call('groupDescribe', { group: checkName('group', group) }, wait)) };
  }

  /** Moves the group's offsets, making the group if need be. It is refused while the group has members. */
  async reset(
    group: string,
    targets: readonly ResetTarget[],
    { dryRun, ...wait }: WaitOptions & { dryRun?: boolean | undefined } = {},
  ): Promise<GroupReset> {
    if (!(targets?.length > 0)) throw invalid('targets', targets, 'a list of at least one { topic, to }');
    const checked = targets.map(({ topic, partition, to }) => ({
      topic: topicName(topic),
      partition: partition === undefined ? partition : wholeNumber('partition', partition, 0),
      to: toTarget(checkPosition('to', to)),
    }));
    return this.#call('groupReset', { group: checkName('group', group), targets: checked, dryRun }, wait);
  }

  /** Forgets the group's offsets in one topic, and counts them. It is refused while a member reads that topic. */
  async removeTopic(group: string, topic: string, wait: WaitOptions = {}): Promise<{ readonly partitions: number }> {
    return this.#call('groupRemoveTopic', { group: checkName('group', group), topic: topicName(topic) }, wait);
  }

  /** Forgets the group and its offsets. It is refused while the group has members. */
  async delete(group: string, wait: WaitOptions = {}): Promise<void> {
    await this.#call('groupDelete', { group: checkName('group', group) }, wait);
  }

  async #call<O extends keyof typeof groupMessages>(op: O, request: Request<O>, wait: WaitOptions): Promise<Reply<O>> {
    const options = { signal: wait.signal, timeoutMs: wait.timeoutMs ?? ADMIN_TIMEOUT_MS };
    const view = await this.#cluster.topic(COORDINATOR_TOPIC, options);
    return (await this.#cluster.callLeader(view, 0, op, request, options)).reply;
  }
}

export function checkName(option: string, name: string): string {
  if (typeof name === 'string' && name.length > 0 && name.length <= MAX_NAME_LENGTH) return name;
  throw invalid(option, name, `a name of 1 to ${MAX_NAME_LENGTH} characters`);
}

export function toTarget(position: Position): GroupTarget {
  if (typeof position === 'string') return { kind: position };
  if (typeof position === 'number') return { kind: 'offset', value: position };
  return { kind: 'time', value: Math.max(0, position.getTime()) };
}

export function toPosition({ kind, value = 0 }: GroupTarget): Position {
  return kind === 'offset' ? value : kind === 'time' ? new Date(value) : kind;
}
