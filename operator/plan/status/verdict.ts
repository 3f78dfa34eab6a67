/** What a LogTopic's conditions are judged from, and the form of each answer. */
import type { Condition, TopicStatus } from '../../../crds/topic-schema.ts';
import { nameOf } from '../../../kube/fields.ts';
import type { LogPartition } from '../../../kube/kinds.ts';
import type { Snapshot } from '../../snapshot.ts';
import type { HostedTopic } from '../context.ts';
import type { Plan } from '../plan.ts';
import type { Note } from '../steps.ts';

export type Verdict = Pick<Condition, 'type' | 'status' | 'reason' | 'message'>;

export interface Subject {
  readonly snapshot: Snapshot;
  readonly plan: Plan;
  readonly hosted: HostedTopic;
  readonly partitions: readonly LogPartition[];
  readonly observed: TopicStatus['observed'];
  /** Why the plan could not be carried out. */
  readonly failure: Note | undefined;
}

export function verdict(type: string, holds: boolean, note: Note): Verdict {
  return { type, status: holds ? 'True' : 'False', reason: note.reason, message: note.message };
}

export function doctorCommand({ snapshot, hosted }: Subject): string {
  return `kubectl logtopic doctor ${nameOf(hosted.object)} -n ${snapshot.namespace}`;
}
