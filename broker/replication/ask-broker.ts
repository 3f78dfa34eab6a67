import { LogtopicError } from '../../protocol/errors.ts';
import type { Operation, Reply, Request } from '../../protocol/messages/operations.ts';
import { within } from '../../util/clock.ts';
import type { Context } from './context.ts';

/** Serves a request of this broker's own. */
export type AnswerLocally = <O extends Operation>(op: O, request: Request<O>) => Promise<Reply<O>>;

interface Asking extends Pick<Context, 'broker' | 'peers' | 'system'> {
  readonly answerLocally: AnswerLocally;
}

/** One attempt at one broker, which may be this one. */
export async function askBroker<O extends Operation>(
  { broker: self, peers, system, answerLocally }: Asking,
  broker: number,
  [op, request]: [O, Request<O>],
  timeoutMs: number,
): Promise<Reply<O>> {
  const asking =
    broker === self
      ? answerLocally(op, request)
      : peers
          .get(broker)
          .call(op, request)
          .then(({ reply }) => reply);
  const reply = await within(system.clock, timeoutMs, asking);
  if (reply) return reply;
  throw new LogtopicError('TIMEOUT', `Broker ${broker} did not answer within ${timeoutMs} ms.`);
}
