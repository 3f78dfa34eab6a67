import type { ClassicMemberRecord } from '../records.ts';

type Speaker = Pick<ClassicMemberRecord, 'protocols'>;

const speaks = ({ protocols }: Speaker, wanted: string): boolean => protocols.some(({ name }) => name === wanted);

export function sharesProtocol(protocols: Speaker['protocols'], others: readonly Speaker[]): boolean {
  return protocols.some(({ name }) => others.every((other) => speaks(other, name)));
}

/** Each member votes for its favourite among the protocols that all of them have. */
export function chooseProtocol(members: readonly Speaker[]): string {
  const offered = members[0]?.protocols.map(({ name }) => name) ?? [];
  const votes = new Map(offered.filter((name) => members.every((each) => speaks(each, name))).map((name) => [name, 0]));
  for (const { protocols } of members) {
    const favourite = protocols.find(({ name }) => votes.has(name));
    if (favourite) votes.set(favourite.name, votes.get(favourite.name)! + 1);
  }
  return [...votes].sort((a, b) => b[1] - a[1])[0]?.[0] ?? '';
}

export function sameProtocols({ protocols: a }: Speaker, { protocols: b }: Speaker): boolean {
  return (
    a.length === b.length && a.every(({ name, metadata }, i) => name === b[i]!.name && metadata === b[i]!.metadata)
  );
}

export function sameTopics(a: ClassicMemberRecord, b: ClassicMemberRecord): boolean {
  const topics = new Set(a.topics);
  return topics.size === new Set(b.topics).size && b.topics.every((topic) => topics.has(topic));
}
