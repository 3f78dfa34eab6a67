/** What a LogTopic's conditions are judged from, and the form of each answer. */
import type { Condition, TopicStatus } from '../../../crds/topic-schema.ts';
import { nameOf } from '../../../kube/fields.ts';
import type { LogPartition } from '../../../kube/kinds.ts';
import { topicOf } from '../../names.ts';
import type { Snapshot } from '../../snapshot.ts';
import type { HostedTopic } from '../context.ts';
import type { TopicPlan } from '../partitions/partitions.ts';
import type { Plan } from '../plan.ts';
import type { Note } from '../steps.ts';

export type Verdict = Pick<Condition, 'status' | 'reason' | 'message'>;

export interface Subject {
  readonly snapshot: Snapshot;
  readonly plan: Plan;
  readonly hosted: HostedTopic;
  readonly partitions: readonly LogPartition[];
  readonly observed: TopicStatus['observed'];
  /** Why the plan could not be carried out. */
  readonly failure: Note | undefined;
}

export function verdict(holds: boolean, { reason, message }: Note): Verdict {
  return { status: holds ? 'True' : 'False', reason, message };
}

export const yes = (reason: string, message: string): Verdict => verdict(true, { reason, message });
export const no = (reason: string, message: string): Verdict => verdict(false, { reason, message });

export function doctorCommand({ snapshot, hosted }: Subject): string {
  return `kubectl logtopic doctor ${nameOf(hosted.object)} -n ${snapshot.namespace}`;
}

export function planOf({ topics }: Plan, { object, served }: HostedTopic): TopicPlan | undefined {
  return served ? topics.get(topicOf(object)) : undefined;
}
