import type { Request } from '../../../protocol/messages/operations.ts';
import type { Call, Outcome } from '../session.ts';
import { fetchAll } from './scheduler.ts';

/** A follower's fetch. The leader says what is news to it and how far it may read, and no quota applies. */
export async function replicate(request: Request<'replicate'>, call: Call): Promise<Outcome<'replicate'>> {
  const { connection, cancellation } = call;
  const partition = connection.context.replicas.leader(request).replicate(request, cancellation);
  try {
    await fetchAll(connection, [partition], partition, cancellation);
    return { reply: partition.reply(partition.found), payload: partition.found?.slice };
  } finally {
    partition.end();
  }
}
