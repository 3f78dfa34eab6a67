import type { Cluster } from '../../client/cluster/cluster.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../protocol/messages/group.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import { listOf } from '../../util/collections.ts';
import { withCluster } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { agrees } from '../terminal/confirm.ts';
import { formatSeconds, formatTable, inDecimal } from '../terminal/format.ts';
import { note, printJson, usageError } from '../terminal/messages.ts';

const WAIT = { timeoutMs: 30_000 };

interface AbortFlags extends ConnectionFlags {
  topic?: string;
  partition?: number;
  yes?: boolean;
}

type Aborted = Reply<'releasePartition'>;

async function ask<O extends 'transactionList' | 'transactionAbort'>(
  cluster: Cluster,
  op: O,
  request: Request<O>,
): Promise<Reply<O>> {
  return (await cluster.callLeader(await cluster.topic(COORDINATOR_TOPIC, WAIT), 0, op, request, WAIT)).reply;
}

export async function list(flags: ConnectionFlags & { topic?: string; all?: boolean }): Promise<void> {
  const listed = await withCluster(flags, (cluster) => ask(cluster, 'transactionList', { open: !flags.all }));
  const transactions = listed.transactions
    .filter(({ topics }) => flags.topic === undefined || topics.some(({ topic }) => topic === flags.topic))
    .map((each) => ({ ...each, producerId: inDecimal(each.producerId) }))
    .sort((a, b) => (a.startedAt ?? Number.MAX_VALUE) - (b.startedAt ?? Number.MAX_VALUE));
  if (flags.json) return printJson({ transactions });
  if (transactions.length === 0) return note(flags.all ? 'there are no transactional ids.' : 'no transaction is open.');
  const rows = transactions.map(({ id, state, startedAt, timeoutMs, topics }) => [
    id,
    state,
    /^(Empty|Complete)/.test(state) ? null : formatSeconds(Math.max(0, Date.now() - startedAt!) / 1000),
    formatSeconds(timeoutMs / 1000),
    listOf(topics.flatMap(({ topic, partitions }) => partitions.map((partition) => `${topic}-${partition}`))) || null,
  ]);
  process.stdout.write(formatTable(['ID', 'STATE', 'OPEN-FOR', 'TIMEOUT', 'PARTITIONS'], rows));
}

export async function abort(id: string | undefined, flags: AbortFlags): Promise<void> {
  const { topic, partition } = flags;
  const namesPartition = topic !== undefined && partition !== undefined;
  if (id === undefined ? !namesPartition : (topic ?? partition) !== undefined)
    throw usageError('Give either a transactional id, or both --topic and --partition.');
  const aborted = await withCluster(flags, (cluster) =>
    id === undefined ? abortOldest(cluster, topic!, partition!, flags) : abortById(cluster, id, flags),
  );
  if (flags.json) return printJson(aborted);
  const which = aborted.id === undefined ? 'the transaction' : `the transaction of ${JSON.stringify(aborted.id)}`;
  if (aborted.outcome === 'aborted') note(`aborted ${which}. None of its records will show.`);
  else if (aborted.outcome === 'none') note('no transaction is open there.');
  else note(`${which} is decided already, and ends once each of its partitions takes writes. See: logtopic doctor`);
}

async function abortById(cluster: Cluster, id: string, flags: AbortFlags): Promise<Aborted> {
  const [found] = (await ask(cluster, 'transactionList', { ids: [id] })).transactions;
  if (!found) {
    const message = `There is no transactional id ${JSON.stringify(id)}. "logtopic transactions list" shows those in use.`;
    throw new LogtopicError('UNKNOWN_PRODUCER', message);
  }
  if (found.state !== 'Ongoing') return { outcome: found.state.startsWith('Prepare') ? 'decided' : 'none', id };
  await confirm(`It has written to ${listOf(found.topics.map(({ topic }) => topic)) || 'no topic'}`, flags);
  return { outcome: (await ask(cluster, 'transactionAbort', { id })).aborted ? 'aborted' : 'none', id };
}

async function abortOldest(cluster: Cluster, topic: string, partition: number, flags: AbortFlags): Promise<Aborted> {
  const view = await cluster.topic(topic, WAIT);
  if (!view.partitions[partition]) throw view.noSuchPartition(partition);
  const { replicas } = (await cluster.callLeader(view, partition, 'inspect', { topic }, WAIT)).reply;
  const open = replicas.find((replica) => replica.partition === partition)?.openTransaction;
  if (!open) return { outcome: 'none' };
  await confirm(`It began at offset ${open.firstOffset}, ${formatSeconds(open.ageMs / 1000)} ago`, flags);
  const request = { topic, topicId: view.topicId, partition, producerId: open.producerId };
  return (await cluster.callLeader(view, partition, 'releasePartition', request, WAIT)).reply;
}

async function confirm(about: string, { yes }: AbortFlags): Promise<void> {
  if (yes) return;
  note(`${about}. If it is aborted, none of its records will show, in any partition.`);
  if (!(await agrees())) throw usageError('Nothing was changed. To abort it, answer yes or add --yes.');
}
