import type { VNode } from 'preact';
import { address, navigate } from '../../address.ts';
import { counted } from '../../format.ts';
import { parseWhole } from '../../records/positions.ts';
import { isPending, outcomes, perform } from '../../session/outcomes.ts';
import type { Done } from '../../session/outcomes.ts';
import { Form, Input, Submit } from '../../widgets/forms.tsx';
import type { Fields } from '../../widgets/forms.tsx';
import { useCell, useSession } from '../../widgets/hooks.ts';
import { SettingInputs, settingsFrom } from './setting-inputs.tsx';

const ACTION = 'Creating the topic';

export function CreateTopic(): VNode {
  const { admin } = useSession().connection.client;
  const create = async (fields: Fields): Promise<Done> => {
    const replicas = fields.replicas ? parseWhole('The number of replicas', fields.replicas, 1, 9) : undefined;
    const made = await admin.createTopic(fields.name!.trim(), { ...settingsFrom(fields), replicas });
    if (address.value.view === 'create') navigate({ topic: made.topic });
    return {
      text: `Created ${made.topic}, with ${counted(made.partitions, 'partition')} and ${counted(made.replicas, 'replica')}.`,
    };
  };
  return (
    <>
      <div class="title">
        <h1>New topic</h1>
      </div>
      <section class="card">
        <p class="note">A field that is left empty has its default.</p>
        <Form label="New topic" class="grid" onSubmit={(fields) => void perform(ACTION, () => create(fields))}>
          <Input label="Name" name="name" required />
          <Input label="partitions" name="partitions" hint="such as 6" />
          <Input label="replicas" name="replicas" hint="the host's, or more" />
          <SettingInputs />
          <Submit tone="primary" busy={isPending(useCell(outcomes), ACTION)}>
            Create
          </Submit>
        </Form>
      </section>
    </>
  );
}
