/** What became of each change. It is shown over every view, since the one that asked for it may be gone. */
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { Address } from '../address.ts';
import { Cell } from '../cell.ts';

export interface Done {
  readonly text: string;
  /** Where to see the result. */
  readonly link?: Address;
}

export interface Outcome extends Done {
  /** Such as `Sending to orders`. */
  readonly action: string;
  readonly state: 'pending' | 'done' | 'failed';
}

const MAX_FAILED = 4;

export const outcomes = new Cell<readonly Outcome[]>([]);

export function isPending(all: readonly Outcome[], action: string): boolean {
  return all.some((outcome) => outcome.action === action && outcome.state === 'pending');
}

export function dismiss(outcome: Outcome): void {
  outcomes.set(outcomes.value.filter((other) => other !== outcome));
}

/** Does nothing while the same action is under way. Resolves with whether it was done. */
export async function perform(action: string, work: () => Promise<Done>): Promise<boolean> {
  if (isPending(outcomes.value, action)) return false;
  const pending: Outcome = { action, state: 'pending', text: `${action}…` };
  const others = outcomes.value.filter((outcome) => outcome.action !== action);
  const failed = others.filter(({ state }) => state === 'failed').slice(-MAX_FAILED);
  outcomes.set([...failed, ...others.filter(({ state }) => state === 'pending'), pending]);
  const settled = await work().then(
    (done): Outcome => ({ ...done, action, state: 'done' }),
    (error: unknown): Outcome => ({
      action,
      state: 'failed',
      text: `${action} ${verdictOf(error)}. ${messageOf(error)}`,
    }),
  );
  outcomes.set(outcomes.value.map((outcome) => (outcome === pending ? settled : outcome)));
  return settled.state === 'done';
}

function verdictOf(error: unknown): string {
  if (!(error instanceof LogtopicError)) return 'failed';
  const inDoubt = error.details.mayBeStored ?? ['TIMEOUT', 'CLOSED'].includes(error.code);
  return inDoubt ? 'got no answer, and may have been done' : 'failed';
}
