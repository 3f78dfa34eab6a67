/** Records that are being written, by topic. They outlast a change of view, and a new sign-in. */
import { Cell } from '../cell.ts';
import type { Draft } from '../records/draft.ts';

const MAX_DRAFTS = 50;

export const drafts = new Cell<ReadonlyMap<string, Draft>>(new Map());

export function keepDraft(topic: string, draft: Draft | undefined): void {
  const others = [...drafts.value].filter(([name]) => name !== topic).slice(1 - MAX_DRAFTS);
  drafts.set(new Map(draft ? [...others, [topic, draft]] : others));
}
