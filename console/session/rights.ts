/** Which controls to offer. The brokers check each request all the same. */
import type { Whoami } from '../../client/client.ts';

type Right = 'produce' | 'consume' | 'admin' | 'manage';

/** Without a topic: on any one. */
export function may({ rights }: Whoami, right: Right, topic?: string): boolean {
  return rights.some(({ can, created, topic: named }) => {
    if (!can.includes(right)) return false;
    if (topic === undefined || named === undefined || named === topic) return true;
    return created === true && named.endsWith('*') && topic.startsWith(named.slice(0, -1));
  });
}

/** Without a topic: of any one. */
export function maySeeGroups(caller: Whoami, topic?: string): boolean {
  return may(caller, 'consume', topic) || may(caller, 'admin', topic);
}
