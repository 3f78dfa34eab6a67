import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { range } from '../../util/collections.ts';

/** A form's fields by name. One that is empty or unticked is the empty string, or absent. */
export type Fields = Readonly<Record<string, string | undefined>>;

interface FormProps {
  readonly label: string;
  readonly class?: string;
  /** When this changes, what was typed gives way to the fields' initial values. */
  readonly resetOn?: unknown;
  readonly onSubmit: (fields: Fields) => void;
  readonly children: ComponentChildren;
}

/** It is never sent: its fields, a token among them, would end up in a URL. */
export function Form({ label, resetOn, onSubmit, children, class: kind = 'controls' }: FormProps): VNode {
  const form = useRef<HTMLFormElement>(null);
  useLayoutEffect(() => {
    if (resetOn === undefined) return;
    // Not the form's own `reset`, which would also move its menus away from what they are told to show.
    for (const input of form.current!.querySelectorAll('input')) {
      if (input.type === 'checkbox') input.checked = input.defaultChecked;
      else input.value = input.defaultValue;
    }
  }, [resetOn]);
  return (
    <form
      ref={form}
      aria-label={label}
      class={kind}
      autocomplete="off"
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit(Object.fromEntries(new FormData(event.currentTarget)) as Fields);
      }}
      // A held key would submit it again and again.
      onKeyDown={(event) => {
        if (event.repeat && event.key === 'Enter' && !(event.target instanceof HTMLTextAreaElement))
          event.preventDefault();
      }}
    >
      {children}
    </form>
  );
}

interface SubmitProps {
  readonly tone?: 'primary' | 'danger' | undefined;
  /** Unlike a disabled button, a busy one keeps the focus. */
  readonly busy?: boolean;
  readonly children: ComponentChildren;
}

/** A double click counts once, even if the work is done before its second half. */
export function Submit({ tone, busy = false, children }: SubmitProps): VNode {
  return (
    <button class={tone} aria-disabled={busy} onClick={(event) => (busy || event.detail > 1) && event.preventDefault()}>
      {children}
    </button>
  );
}

interface InputProps {
  readonly label: string;
  readonly name: string;
  readonly initial?: string | undefined;
  readonly hint?: string | undefined;
  readonly required?: boolean;
  readonly narrow?: boolean;
}

export function Input({ label, name, initial = '', hint, required, narrow }: InputProps): VNode {
  return (
    <label class={narrow ? 'narrow' : undefined}>
      {label}
      <input name={name} defaultValue={initial} placeholder={hint} required={required} spellcheck={false} />
    </label>
  );
}

interface PartitionMenuProps {
  readonly label?: string;
  readonly count: number;
  /** What choosing no partition means. */
  readonly none?: string;
  readonly value: string | undefined;
  readonly onChange: (value: string) => void;
}

export function PartitionMenu(props: PartitionMenuProps): VNode {
  const { label = 'Partition', count, none = 'All', value = '', onChange } = props;
  // One that the topic lacks is listed too, or the menu would show another than was asked for.
  const choices = [...new Set(['', ...range(count).map(String), value])];
  return (
    <label class="narrow">
      {label}
      <select name="partition" value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        {choices.map((choice) => (
          <option value={choice}>{choice || none}</option>
        ))}
      </select>
    </label>
  );
}
