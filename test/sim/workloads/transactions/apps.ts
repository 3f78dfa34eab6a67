import { Client } from '../../../../client/client.ts';
import { hasCode, LogtopicError } from '../../../../protocol/errors.ts';
import { sleep } from '../../../../util/clock.ts';
import type { Cluster } from '../../cluster.ts';
import type { ProcessClock } from '../../fakes/clock.ts';
import type { TransactionLedger } from './ledger.ts';

export const INVOICES = 'invoices';
export const UNBILLED = 'unbilled';

/** One process, which the workload may kill, stall or cut off. */
export interface App {
  readonly clock: ProcessClock;
  readonly finished: Promise<unknown>;
  stop(): void;
}

const CHANGED_ITS_MIND = new Error('The application has changed its mind.');

export function connect(cluster: Cluster, host: string) {
  const environment = cluster.environment(host);
  return { clock: environment.clock, client: new Client(environment, { url: cluster.urls, connectRetryMs: Infinity }) };
}

/** Our own client makes transfers, until it is stopped or fenced. */
export function transferring(
  cluster: Cluster,
  ledger: TransactionLedger,
  host: string,
  id: string | undefined,
  pauseMs: number,
): App {
  const { client, clock } = connect(cluster, host);
  const random = cluster.random.fork();
  let stopping = false;

  const run = async () => {
    while (!stopping) {
      const transfer = ledger.draw(random);
      const giveUp = new AbortController();
      const timer = clock.after(random.pick([1, 8, 8]) * cluster.timeoutMs, () => giveUp.abort(CHANGED_ITS_MIND));
      try {
        await client.transaction({ id, timeoutMs: 4 * cluster.timeoutMs, signal: giveUp.signal }, async ({ send }) => {
          const sends: Promise<unknown>[] = [];
          for (const entry of transfer.entries) {
            const { topic, partition, key, value } = entry;
            sends.push(send(topic, { partition, key, value }).then(({ offset }) => (entry.offset = offset), ignore));
            if (random.chance(0.3))
              await sleep(clock, random.next() * random.pick([5, 5, 5, 20, 20, 3 * cluster.timeoutMs]));
          }
          if (random.chance(0.7)) await Promise.all(sends);
          if (random.chance(0.25)) throw CHANGED_ITS_MIND;
          if (transfer.state === 'open') ledger.settle(transfer, 'unknown');
        });
        ledger.settle(transfer, 'committed');
      } catch (error) {
        if (
          error !== CHANGED_ITS_MIND &&
          (!(error instanceof LogtopicError) || hasCode(error, 'BAD_REQUEST', 'INVALID_BATCH', 'INTERNAL'))
        )
          throw error;
        if (!hasCode(error, 'TRANSACTION_UNKNOWN')) ledger.settle(transfer, 'aborted');
        if (id !== undefined && hasCode(error, 'PRODUCER_FENCED')) break;
      } finally {
        timer.cancel();
      }
      await sleep(clock, random.next() * pauseMs);
    }
    await client.close();
  };
  return { clock, finished: run(), stop: () => (stopping = true) };
}

/** These never succeed, so they must end as dead letters. */
export const isPoison = (value: string) => value.endsWith('3');

/** A worker bills each order. Attempts fail after they have sent. */
export function billing(cluster: Cluster, host: string): App {
  const { client, clock } = connect(cluster, host);
  const random = cluster.random.fork();
  const worker = client.work(
    {
      group: 'billing',
      topic: 'orders',
      exactlyOnce: true,
      concurrency: random.pick([1, 4]),
      sessionTimeoutMs: 4 * cluster.timeoutMs,
      prefetchBytes: random.pick([1_000, 1 << 24]),
      retry: { attempts: 3, delayMs: 20 },
      deadLetter: UNBILLED,
    },
    async (record, { send, attempt }) => {
      const fails = isPoison(record.text()!) || (attempt < 3 && random.chance(0.2));
      await send(INVOICES, fails ? 'of a failed attempt' : record.text()!);
      await sleep(clock, random.next() * random.pick([1, 1, 100]));
      if (fails) throw CHANGED_ITS_MIND;
    },
  );
  let stopping = false;
  const finished = worker.finished.catch((error: unknown) => {
    if (!stopping || !hasCode(error, 'TIMEOUT', 'TRANSACTION_UNKNOWN')) throw error;
  });
  return { clock, finished: finished.then(() => client.close()), stop: () => ((stopping = true), void worker.close()) };
}

function ignore() {}
