import type { VNode } from 'preact';
import { hrefOf } from '../address.ts';
import { dismiss, outcomes } from '../session/outcomes.ts';
import { useCell } from './hooks.ts';

export function Problem({ text }: { text: string | undefined }): VNode | null {
  return text ? (
    <p class="banner" role="alert">
      {text}
    </p>
  ) : null;
}

/** What is missing from what is shown. */
export function Notes({ notes = [] }: { notes: readonly string[] | undefined }): VNode {
  return (
    <div class="notes" role="status">
      {notes.map((note) => (
        <p class="banner caution">{note}</p>
      ))}
    </div>
  );
}

export function Outcomes(): VNode {
  return (
    <aside id="outcomes" aria-label="Outcomes" aria-live="polite">
      {useCell(outcomes).map((outcome) => (
        <div key={outcome.action} class={outcome.state}>
          <p>{outcome.text}</p>
          {outcome.link && <a href={hrefOf(outcome.link)}>Show</a>}
          {outcome.state !== 'pending' && <button onClick={() => dismiss(outcome)}>Dismiss</button>}
        </div>
      ))}
    </aside>
  );
}
