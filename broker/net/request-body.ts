import type { IncomingMessage } from 'node:http';
import { LogtopicError } from '../../protocol/errors.ts';
import type { NetContext } from './context.ts';
import { InboundShare } from './inbound-budget.ts';
import type { Account } from './memory-budget.ts';

/** Reads a request's body within the broker's budget, which stays charged for it until `use` settles. `hold` adds to that. */
export async function withBody<T>(
  request: IncomingMessage,
  { account, context: { budget, limits, memory } }: { account: Account; context: NetContext },
  use: (body: Buffer, hold: (bytes: number) => void) => Promise<T>,
): Promise<T> {
  const chunks: Buffer[] = [];
  let size = 0;
  // Twice, since the chunks are joined into a copy.
  const throttle = (): void => void (budget.update(share, 2 * size, 0) ? request.resume() : request.pause());
  const share = new InboundShare(account, () => (share.arriving > 0 ? throttle() : undefined));
  let watch: NodeJS.Timeout | undefined;
  let receive = (_chunk: Buffer): void => {};
  try {
    await new Promise<void>((resolve, reject) => {
      const limit = limits.jsonMessageBytes;
      const tooLarge = (): void => {
        const message = `The body is over the limit of ${limit} bytes. Send it in parts, or use logtopic produce.`;
        reject(new LogtopicError('TOO_LARGE', message, { details: { limit } }));
      };
      if (Number(request.headers['content-length']) > limit) return tooLarge();
      receive = (chunk) => {
        size += chunk.length;
        if (size > limit) return tooLarge();
        chunks.push(chunk);
        throttle();
      };
      account.shed = () => reject(memory.refuse('arriving'));
      watch = setInterval(() => budget.overstays(share) && request.destroy(), limits.tickMs);
      const lost = (): void => reject(new LogtopicError('CONNECTION_LOST', 'The request ended before its body did.'));
      if (request.destroyed) return lost();
      request.on('data', receive).on('end', resolve).on('close', lost);
    }).finally(() => {
      clearInterval(watch);
      account.shed = undefined;
      // The rest of a refused body is thrown away, so that the sender gets as far as reading the answer.
      request.off('data', receive).resume();
    });
    const body = Buffer.concat(chunks.splice(0), size);
    return await use(body, (bytes) => budget.update(share, 0, share.pending + bytes));
  } finally {
    chunks.length = 0;
    budget.release(share);
  }
}
