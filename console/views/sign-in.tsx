import type { VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { drafts } from '../session/drafts.ts';
import { signIn } from '../session/session.ts';
import type { RefusedSession } from '../session/session.ts';
import { Form, Submit } from '../widgets/forms.tsx';
import { Problem } from '../widgets/messages.tsx';

const MAKE_ONE = <code>logtopic token create --can consume</code>;
const WORDS = {
  broker: {
    title: 'This broker needs a token',
    label: 'Token',
    advice: <>Make one with {MAKE_ONE}. It is kept until this tab closes.</>,
  },
  token: {
    title: 'The token of logtopic console was refused',
    label: 'Token',
    advice: (
      <>
        Give a new one here, such as from {MAKE_ONE}. If the command has a token file, you can also replace that, and
        the page goes on by itself.
      </>
    ),
  },
  key: {
    title: 'This page needs its link',
    label: 'Link',
    advice: <>Paste the whole link that logtopic console printed.</>,
  },
};

export function SignIn({ reason, relay }: RefusedSession): VNode {
  const field = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => field.current?.focus(), []);
  const { title, label, advice } = WORDS[relay ?? 'broker'];
  return (
    <section class="card lone">
      <h1>{title}</h1>
      <Problem text={relay === 'key' ? undefined : reason} />
      <Form label="Sign in" onSubmit={({ token }) => signIn(token!)}>
        <label>
          {label}
          <input ref={field} name="token" type="password" required />
        </label>
        <Submit tone="primary">Sign in</Submit>
      </Form>
      <p class="note">{advice}</p>
      {drafts.value.size > 0 && <p class="note">The record that you were writing is kept.</p>}
    </section>
  );
}
