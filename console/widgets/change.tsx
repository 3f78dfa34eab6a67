/** A change that shows its effect, and asks, before it is made. */
import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { messageOf } from '../../protocol/errors.ts';
import { isPending, outcomes, perform } from '../session/outcomes.ts';
import type { Done } from '../session/outcomes.ts';
import { Form, Input, Submit } from './forms.tsx';
import type { Fields } from './forms.tsx';
import { useCell } from './hooks.ts';
import { Problem } from './messages.tsx';

export interface Plan {
  readonly question: string;
  readonly effect: ComponentChildren;
  /** On the button that agrees. */
  readonly verb: string;
  /** What must be typed to agree. */
  readonly name?: string;
  /** Why it cannot be done now. */
  readonly obstacle?: string | undefined;
  readonly apply: () => Promise<Done>;
}

interface ChangeProps {
  /** Such as `Trimming orders`. */
  readonly action: string;
  readonly button: string;
  readonly class?: string;
  readonly resetOn?: unknown;
  /** Changes nothing. */
  readonly plan: (fields: Fields) => Plan | Promise<Plan>;
  readonly children?: ComponentChildren;
}

export function Change({ action, button, resetOn, plan, children, class: kind }: ChangeProps): VNode {
  const [state, setState] = useState<{ planning?: boolean; plan?: Plan; problem?: string }>({});
  const busy = isPending(useCell(outcomes), action) || state.planning;
  const prepare = async (fields: Fields): Promise<void> => {
    setState({ planning: true });
    try {
      setState({ plan: await plan(fields) });
    } catch (error) {
      setState({ problem: messageOf(error) });
    }
  };
  return (
    <>
      <Form label={action} class={kind} resetOn={resetOn} onSubmit={(fields) => void prepare(fields)}>
        {children}
        <Submit busy={busy}>{button}</Submit>
      </Form>
      <Problem text={state.problem} />
      {state.plan && <Question action={action} plan={state.plan} onClose={() => setState({})} />}
    </>
  );
}

function Question({ action, plan, onClose }: { action: string; plan: Plan; onClose: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [mistyped, setMistyped] = useState(false);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const agree = ({ name }: Fields): void => {
    if (name !== plan.name) return setMistyped(true);
    dialog.current?.close();
    void perform(action, plan.apply);
  };
  return (
    <dialog ref={dialog} aria-label={plan.question} onClose={onClose}>
      <h2>{plan.question}</h2>
      {plan.effect}
      <Problem text={mistyped ? `Type ${plan.name} to go on.` : plan.obstacle} />
      <Form label="Answer" class="controls answer" onSubmit={agree}>
        {plan.name !== undefined && <Input label="Type its name" name="name" />}
        <button type="button" onClick={() => dialog.current?.close()}>
          Cancel
        </button>
        {plan.obstacle === undefined && <Submit tone="danger">{plan.verb}</Submit>}
      </Form>
    </dialog>
  );
}
