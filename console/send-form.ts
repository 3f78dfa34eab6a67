import type { TopicDescription } from '../client/admin.ts';
import type { Client } from '../client/client.ts';
import type { ProducerRecord } from '../client/producer/record.ts';
import { LogtopicError, messageOf } from '../protocol/errors.ts';
import { byId, listPartitions } from './dom.ts';

const TIMEOUT_MS = 15_000;

export class SendForm {
  readonly #client: Client;
  readonly #topic: string;
  readonly #signal: AbortSignal;
  readonly #partition = byId<HTMLSelectElement>('send-partition');
  readonly #button = byId<HTMLButtonElement>('send-button');
  readonly #outcome = byId('sent');

  constructor(client: Client, topic: string, mayWrite: boolean, signal: AbortSignal) {
    this.#client = client;
    this.#topic = topic;
    this.#signal = signal;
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
    form.addEventListener('submit', () => void this.#send(), { signal });
    this.#say('', 'faint');
  }

  update({ partitions }: TopicDescription): void {
    listPartitions(this.#partition, 'Chosen by the key', partitions.length);
  }

  async #send(): Promise<void> {
    this.#say('Sending…', 'faint');
    this.#button.disabled = true;
    const producer = this.#client.producer({ topic: this.#topic, deliveryTimeoutMs: TIMEOUT_MS });
    try {
      const { partition, offset } = await producer.send(this.#record());
      this.#say(`Stored in partition ${partition} at offset ${offset}.`, 'good');
    } catch (error) {
      this.#say(messageOf(error), 'bad');
    }
    // Its failure has been shown.
    await producer.close().catch(() => {});
  }

  #record(): ProducerRecord {
    const field = (name: string): string => byId<HTMLInputElement>(`send-${name}`).value;
    const lines = field('headers').split('\n');
    return {
      key: field('key') || null,
      value: field('value'),
      headers: lines.filter((line) => line.trim() !== '').map(headerOf),
      partition: this.#partition.value === '' ? undefined : Number(this.#partition.value),
    };
  }

  #say(text: string, tone: string): void {
    if (this.#signal.aborted) return;
    this.#button.disabled = false;
    this.#outcome.textContent = text;
    this.#outcome.className = tone;
  }
}

function headerOf(line: string): { key: string; value: string } {
  const [, key, value] = /^([^:]+): ?(.*)$/s.exec(line) ?? [];
  if (key !== undefined && value !== undefined) return { key: key.trim(), value };
  throw new LogtopicError('INVALID_RECORD', `Write the header ${JSON.stringify(line)} as name: value.`);
}
