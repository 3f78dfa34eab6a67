import type { Client } from '../client/client.ts';
import type { ProducerRecord } from '../client/producer/record.ts';
import { LogtopicError, messageOf } from '../protocol/errors.ts';
import { byId } from './dom.ts';

const TIMEOUT_MS = 15_000;

export function openSendForm(client: Client, topic: string, mayWrite: boolean, signal: AbortSignal): void {
  const partitionMenu = byId<HTMLSelectElement>('send-partition');
  const button = byId<HTMLButtonElement>('send-button');
  const outcome = byId('sent');

  const [form, opener] = [byId<HTMLFormElement>('send'), byId<HTMLButtonElement>('compose')];
  const setOpen = (open: boolean): void => {
    form.hidden = !open;
    opener.ariaExpanded = String(open);
  };
  setOpen(false);
  form.reset();
  opener.disabled = !mayWrite;
  opener.title = mayWrite ? '' : 'Sending needs the produce right on this topic.';
  opener.addEventListener('click', () => setOpen(form.hidden !== false), { signal });
  form.addEventListener('submit', () => void send(), { signal });
  say('', 'faint');

  async function send(): Promise<void> {
    say('Sending…', 'faint');
    button.disabled = true;
    const producer = client.producer({ topic, deliveryTimeoutMs: TIMEOUT_MS });
    try {
      const { partition, offset } = await producer.send(record());
      say(`Stored in partition ${partition} at offset ${offset}.`, 'good');
    } catch (error) {
      say(messageOf(error), 'bad');
    }
    // Its failure has been shown.
    await producer.close().catch(() => {});
  }

  function record(): ProducerRecord {
    const field = (name: string): string => byId<HTMLInputElement>(`send-${name}`).value;
    const lines = field('headers').split('\n');
    return {
      key: field('key') || null,
      value: field('value'),
      headers: lines.filter((line) => line.trim() !== '').map(headerOf),
      partition: partitionMenu.value === '' ? undefined : Number(partitionMenu.value),
    };
  }

  function say(text: string, tone: string): void {
    if (signal.aborted) return;
    button.disabled = false;
    outcome.textContent = text;
    outcome.className = tone;
  }
}

function headerOf(line: string): { key: string; value: string } {
  const [, key, value] = /^([^:]+): ?(.*)$/s.exec(line) ?? [];
  if (key !== undefined && value !== undefined) return { key: key.trim(), value };
  throw new LogtopicError('INVALID_RECORD', `Write the header ${JSON.stringify(line)} as name: value.`);
}
