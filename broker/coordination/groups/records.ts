import type { ClassicState } from '../../../protocol/messages/kafka.ts';
import type { GroupTarget } from '../../../protocol/messages/group.ts';
import type { ReplicatedMap } from '../replicated-map/replicated-map.ts';
import type { TransactionSchema } from '../transactions/records.ts';

/** What groups keep in the offsets topic; docs/internals/groups.md has the table. */
export type GroupMap = ReplicatedMap<GroupSchema>;

export type GroupSchema = TransactionSchema & {
  group: { key: [group: string]; value: GroupRecord };
  member: { key: [group: string, member: string]; value: MemberRecord };
  'kafka-member': { key: [group: string, member: string]; value: ClassicMemberRecord };
  position: { key: [group: string, topicId: string, partition: number]; value: PositionRecord };
  /** For how long coordinators have seen no topic with this id. */
  absent: { key: [topicId: string]; value: { readonly hours: number } };
};

export interface GroupRecord {
  readonly kind: string;
  readonly expireAfterMs?: number | undefined;
  /** For how long coordinators have seen it without members, if it is to expire. */
  readonly emptyForMs?: number | undefined;
  /** Release 0.1.0 stores the date at which the last member left instead. */
  readonly emptySince?: number | undefined;
  /** Set once it has had members of Kafka's classic protocol. */
  readonly kafka?: ClassicRecord | undefined;
  /** Whether Kafka's members last spoke `group.protocol=consumer`. */
  readonly consumer?: boolean | undefined;
}

export interface ClassicRecord {
  readonly state: ClassicState;
  readonly generation: number;
  readonly protocolType: string;
  readonly protocol: string;
  readonly leader: string;
  /** How many there were when it entered the state. */
  readonly members: number;
}

/** `metadata` and `assignment` are the members' own bytes, in base64. `topics` and `owns` say what they mean. */
export interface ClassicMemberRecord {
  readonly instance?: string | undefined;
  readonly clientId: string;
  readonly host: string;
  readonly sessionTimeoutMs: number;
  readonly rebalanceTimeoutMs: number;
  readonly protocols: readonly { readonly name: string; readonly metadata: string }[];
  readonly topics: readonly string[];
  readonly assigned?:
    | {
        readonly generation: number;
        readonly assignment: string;
        readonly owns: readonly { readonly topic: string; readonly partitions: readonly number[] }[];
      }
    | undefined;
}

export interface MemberRecord {
  readonly name?: string | undefined;
  readonly topics: readonly string[];
  readonly sessionTimeoutMs: number;
  /** Set for one of Kafka's clients. */
  readonly consumer?: ConsumerRecord | undefined;
}

export interface ConsumerRecord {
  readonly epoch: number;
  /** What it still has if the answer with `epoch` was lost. */
  readonly previousEpoch: number;
  readonly clientId: string;
  readonly host: string;
  readonly rack?: string | undefined;
  readonly rebalanceTimeoutMs: number;
  /** So many of the member's `topics` come first because it names them. The rest match `regex`. */
  readonly named: number;
  readonly regex?: string | undefined;
  readonly assignor?: string | undefined;
  /** A static member that has left, and may be replaced. */
  readonly away?: boolean | undefined;
}

export interface Owner {
  readonly member: string;
  readonly generation: string;
  /** That of the last commit accepted in this generation. For one of Kafka's clients, the epoch in which it was told. */
  readonly sequence: number;
  readonly revoking: boolean;
}

/** The offset and its owner share a record, so no prefix of the log shows two owners, or one with a stale offset. */
export interface PositionRecord {
  readonly topic: string;
  readonly offset: number | null;
  /** Where to begin while there is no offset. */
  readonly start?: GroupTarget | undefined;
  readonly owner?: Owner | undefined;
  /** What a Kafka client committed beside the offset: the leader epoch of the record before it, and its own text. */
  readonly epoch?: number | undefined;
  readonly metadata?: string | undefined;
}
