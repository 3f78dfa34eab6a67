import { hasCode, toLogtopicError } from '../protocol/errors.ts';
import type { Reply } from '../protocol/messages/operations.ts';
import type { Cluster, WaitOptions } from './cluster/cluster.ts';
import { locate } from './consumer/position.ts';
import type { TopicView } from './cluster/topic-view.ts';

export interface PartitionDescription {
  readonly partition: number;
  readonly leader: number | null;
  readonly epoch: number;
  readonly replicas: readonly number[];
  readonly inSync: readonly number[];
  /** Null, as is `endOffset`, when no leader answered in time; `problem` then says why. */
  readonly startOffset: number | null;
  /** One past the last committed record. */
  readonly endOffset: number | null;
  readonly problem?: string;
}

export interface TopicDescription {
  readonly topic: string;
  readonly topicId: string;
  readonly maxBatchBytes: number;
  readonly compacted: boolean;
  readonly partitions: readonly PartitionDescription[];
}

export type RecoveryPlan = Reply<'recover'>;

export interface RecoverOptions extends WaitOptions {
  /** The plan that was accepted. Without it, nothing is changed. */
  confirm?: Pick<RecoveryPlan, 'leader' | 'endOffset'> | undefined;
}

const DESCRIBE_TIMEOUT_MS = 5_000;
export const ADMIN_TIMEOUT_MS = 30_000;

/** A partition that is down is described too, since that is when people ask. */
export async function describeTopic(cluster: Cluster, name: string, options: WaitOptions): Promise<TopicDescription> {
  const { signal, timeoutMs } = options;
  const view = await cluster.topic(name, { signal, timeoutMs: timeoutMs ?? ADMIN_TIMEOUT_MS });
  const wait = { signal, timeoutMs: timeoutMs ?? DESCRIBE_TIMEOUT_MS };
  const partitions = await Promise.all(
    view.partitions.map((_, number) => describePartition(cluster, view, number, wait)),
  );
  const { topic, topicId, maxBatchBytes, compacted } = view;
  return { topic, topicId, maxBatchBytes, compacted, partitions };
}

async function describePartition(
  cluster: Cluster,
  view: TopicView,
  partition: number,
  options: WaitOptions,
): Promise<PartitionDescription> {
  let offsets: Pick<PartitionDescription, 'startOffset' | 'endOffset' | 'problem'>;
  try {
    const { startOffset, endOffset } = await locate(cluster, view, partition, 'latest', options);
    offsets = { startOffset, endOffset };
  } catch (error) {
    options.signal?.throwIfAborted();
    if (!hasCode(error, 'TIMEOUT')) throw error;
    offsets = { startOffset: null, endOffset: null, problem: toLogtopicError(error.cause ?? error).message };
  }
  const { leader, epoch, replicas, inSync } = view.partitions[partition]!;
  return { partition, leader, epoch, replicas, inSync, ...offsets };
}

export async function recoverPartition(
  cluster: Cluster,
  topic: string,
  partition: number,
  { confirm, signal, timeoutMs = ADMIN_TIMEOUT_MS }: RecoverOptions,
): Promise<RecoveryPlan> {
  const view = await cluster.topic(topic, { signal, timeoutMs });
  if (!view.partitions[partition]) throw view.noSuchPartition(partition);
  const accepted = confirm && { leader: confirm.leader, endOffset: confirm.endOffset };
  const request = { topic, topicId: view.topicId, partition, confirm: accepted };
  return (await cluster.callAny('recover', request, { signal, timeoutMs })).reply;
}
