import type { TargetedEvent, VNode } from 'preact';
import { EMPTY_DRAFT, recordOf } from '../../records/draft.ts';
import type { Draft } from '../../records/draft.ts';
import { send } from '../../records/send.ts';
import { drafts, keepDraft } from '../../session/drafts.ts';
import { isPending, outcomes, perform } from '../../session/outcomes.ts';
import { may } from '../../session/rights.ts';
import type { TopicStatus } from '../../status/status.ts';
import { Form, PartitionMenu, Submit } from '../../widgets/forms.tsx';
import { useCell, useSession } from '../../widgets/hooks.ts';

type Typing = TargetedEvent<HTMLInputElement | HTMLTextAreaElement>;

/** Opens the form, which stays open for as long as the topic has a draft. */
export function NewRecord({ topic }: { topic: string }): VNode {
  const mayWrite = may(useSession().status.caller, 'produce', topic);
  return (
    <button
      disabled={!mayWrite}
      title={mayWrite ? undefined : 'Sending needs the produce right on this topic.'}
      onClick={() => keepDraft(topic, drafts.value.get(topic) ?? EMPTY_DRAFT)}
    >
      New record
    </button>
  );
}

export function SendForm({ topic: { topic, partitions } }: { topic: TopicStatus }): VNode | null {
  const { client } = useSession().connection;
  const draft = useCell(drafts).get(topic);
  const action = `Sending to ${topic}`;
  const busy = isPending(useCell(outcomes), action);
  if (!draft) return null;
  const current = (): Draft => drafts.value.get(topic) ?? draft;
  const edit = (fields: Partial<Draft>): void => keepDraft(topic, { ...current(), ...fields });
  const bound = (name: 'key' | 'value' | 'headers'): object => ({
    value: draft[name],
    spellcheck: false,
    onInput: ({ currentTarget }: Typing) => edit({ [name]: currentTarget.value }),
  });
  return (
    <section class="card">
      <h2>New record</h2>
      <Form
        label="New record"
        class="grid two"
        onSubmit={() => void perform(action, async () => send(client, topic, recordOf(current())))}
      >
        <label>
          Key
          <input placeholder="none" {...bound('key')} />
        </label>
        <PartitionMenu
          label="To partition"
          none="Chosen by the key"
          count={partitions.length}
          value={draft.partition}
          onChange={(partition) => edit({ partition })}
        />
        <label>
          Value
          <textarea rows={3} disabled={draft.nullValue} {...bound('value')} />
        </label>
        <label>
          Headers
          <textarea rows={3} placeholder="name: value, one on each line" {...bound('headers')} />
        </label>
        <div class="controls">
          <Submit tone="primary" busy={busy}>
            Send
          </Submit>
          <button type="button" onClick={() => keepDraft(topic, undefined)}>
            Discard
          </button>
          <label class="check">
            <input
              type="checkbox"
              checked={draft.nullValue}
              onChange={({ currentTarget }) => edit({ nullValue: currentTarget.checked })}
            />
            Null value (a tombstone)
          </label>
        </div>
      </Form>
    </section>
  );
}
