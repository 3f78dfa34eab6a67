/** What an identity may do. Pure, and cheap enough to ask on every request. */
import { DECLARED_RIGHTS, matchesPattern } from '../crds/access.ts';
import type { AccessPolicy, Permit, Quota, Right } from '../crds/access.ts';

/** What a verified token says. It never changes; the rights that follow from it may. */
export interface Identity {
  /** `token:NAME`, `serviceaccount:NAMESPACE/NAME`, `user:NAME`, `replica` or `operator`. */
  readonly name: string;
  readonly source: 'key' | 'kubernetes' | 'oidc';
  /** Whose word it is: the issuer of a provider's token, and the id of the key that signed. */
  readonly issuer: string;
  readonly keyId?: string | undefined;
  /** Milliseconds since 1970. */
  readonly expiresAt?: number | undefined;
  /** Only a token of the set's own key carries rights. All others get theirs from grants. */
  readonly permits: readonly Permit[];
  /** The names by which a grant can mean it. */
  readonly subjects: readonly string[];
}

export const REPLICA = 'replica';
export const OPERATOR = 'operator';
/** Half of what a broker takes, so that no one identity can lock the others out. */
const DEFAULT_CONNECTIONS = 5_000;

export { matchesPattern };

/** Whether a topic exists that no program created. */
export type IsDeclared = (topic: string) => boolean;

export class Rights {
  /** Whose they are. */
  readonly name: string;
  readonly permits: readonly Permit[];
  readonly #everywhere: readonly Permit[];
  readonly #byTopic = new Map<string, Permit[]>();
  readonly #onCreated: readonly Permit[];
  readonly #isDeclared: IsDeclared;

  constructor(name: string, permits: readonly Permit[], isDeclared: IsDeclared = () => true) {
    this.#isDeclared = isDeclared;
    this.name = name;
    this.permits = permits.filter(({ can }) => can.length > 0);
    this.#everywhere = this.permits.filter(({ topic }) => topic === undefined);
    this.#onCreated = this.permits.filter(({ created }) => created);
    for (const permit of this.permits) {
      if (permit.topic === undefined || permit.created) continue;
      this.#byTopic.set(permit.topic, [...this.#naming(permit.topic), permit]);
    }
  }

  get isReplica(): boolean {
    return this.name === REPLICA;
  }

  may(right: Right, topic: string): boolean {
    return this.#on(topic).some(({ can }) => can.includes(right));
  }

  /** Whether it has any right on the topic. */
  sees(topic: string): boolean {
    return this.#on(topic).length > 0;
  }

  /** Without a topic: on any one. */
  mayConsumeAs(group: string, topic?: string): boolean {
    return (topic === undefined ? this.permits : this.#on(topic)).some(
      ({ can, groups }) => can.includes('consume') && (groups?.some((one) => matchesPattern(one, group)) ?? true),
    );
  }

  /** Without an id: with none. Without a topic: on any one. */
  mayProduceAs(transactionalId: string | undefined, topic?: string): boolean {
    return (topic === undefined ? this.permits : this.#on(topic)).some(
      ({ can, transactionalIds: ids }) =>
        can.includes('produce') &&
        (transactionalId === undefined || (ids?.some((one) => matchesPattern(one, transactionalId)) ?? true)),
    );
  }

  maySomewhere(right: Right): boolean {
    return this.permits.some(({ can }) => can.includes(right));
  }

  /** Whether it holds for every topic, even one that is yet to be made. */
  mayEverywhere(right: Right): boolean {
    return this.#everywhere.some(({ can }) => can.includes(right));
  }

  /** Whether these allow all that `earlier` did. */
  covers(earlier: Rights): boolean {
    return earlier.permits.every((was) => {
      const { topic, created, can } = was;
      const permits =
        topic === undefined ? this.#everywhere : [...this.#naming(topic), ...(created ? this.#matching(topic) : [])];
      const keeps = (right: Right, names: 'groups' | 'transactionalIds'): boolean => {
        const patterns = permits.flatMap((permit) => (permit.can.includes(right) ? (permit[names] ?? ['*']) : []));
        return (
          !can.includes(right) ||
          (was[names] ?? ['*']).every((name) => patterns.some((one) => matchesPattern(one, name)))
        );
      };
      const keepsRights = can.every((right) => permits.some((permit) => permit.can.includes(right)));
      return keepsRights && keeps('consume', 'groups') && keeps('produce', 'transactionalIds');
    });
  }

  #on(topic: string): readonly Permit[] {
    if (this.#onCreated.length === 0 || this.#isDeclared(topic)) return this.#naming(topic);
    return [...this.#naming(topic), ...this.#matching(topic)];
  }

  #naming(topic: string): readonly Permit[] {
    return this.#byTopic.get(topic) ?? this.#everywhere;
  }

  #matching(topic: string): readonly Permit[] {
    return this.#onCreated.filter((permit) => matchesPattern(permit.topic!, topic));
  }
}

export function rightsOf(
  { name, permits, subjects }: Identity,
  { grants, createdTopics }: AccessPolicy,
  isDeclared: IsDeclared,
): Rights {
  if (name === REPLICA) return new Rights(name, [{ can: DECLARED_RIGHTS }]);
  if (name === OPERATOR) return new Rights(name, [{ can: ['admin'] }]);
  const granted = [...grants, ...(createdTopics?.grants ?? [])].flatMap(({ to, ...permit }) =>
    subjects.includes(to) ? [permit] : [],
  );
  return new Rights(name, [...permits, ...granted], isDeclared);
}

/** Each limit comes from the first entry that matches and states it. */
export function quotaOf(name: string, quotas: readonly Quota[]): Quota {
  if (name === REPLICA || name === OPERATOR) return {};
  const matching = quotas.filter(({ identity = '*' }) => matchesPattern(identity, name));
  const first = (limit: Exclude<keyof Quota, 'identity'>): number | undefined =>
    matching.find((quota) => quota[limit] !== undefined)?.[limit];
  return {
    writeBytesPerSecond: first('writeBytesPerSecond'),
    readBytesPerSecond: first('readBytesPerSecond'),
    connections: first('connections') ?? DEFAULT_CONNECTIONS,
  };
}
