import type { TopicDescription } from '../client/admin.ts';
import type { Client } from '../client/client.ts';
import { positionFromText } from '../client/consumer/position-text.ts';
import { messageOf } from '../protocol/errors.ts';
import { byId, listPartitions } from './dom.ts';
import { formatCount } from './format.ts';
import { readPage, startsAt, tail, TAIL_ROWS } from './reading.ts';
import type { Source, Starts } from './reading.ts';
import { recordView } from './record-view.ts';
import type { Row } from './rows.ts';

const MAX_NOTES = 5;
const DRAW_MS = 200;
const POSITIONS = 'Give earliest, an offset, an age such as 15m, or a time such as 2026-01-31 14:00.';

/** Tails a topic, newest first, or pages through it from a position, oldest first. */
export class RecordBrowser {
  readonly #client: Client;
  readonly #topic: string;
  readonly #signal: AbortSignal;
  readonly #list = byId('records');
  readonly #state = byId('records-state');
  readonly #note = byId('records-note');
  readonly #partition = byId<HTMLSelectElement>('partition');
  readonly #position = byId<HTMLInputElement>('position');
  readonly #tailButton = byId('tail');
  readonly #nextButton = byId('next');
  #run: AbortController | undefined;
  #mode: 'tail' | 'paused' | 'page' = 'paused';
  #next: Starts | undefined;

  constructor(client: Client, topic: string, mayRead: boolean, signal: AbortSignal) {
    this.#client = client;
    this.#topic = topic;
    this.#signal = signal;
    const on = (target: Element, type: string, act: (event: Event) => void): void =>
      target.addEventListener(type, act, { signal });
    signal.addEventListener('abort', () => this.#run?.abort());
    on(byId('seek'), 'submit', () => this.#seek());
    on(this.#partition, 'change', () => (this.#mode === 'page' ? this.#seek() : this.#tail()));
    on(this.#tailButton, 'click', () => (this.#mode === 'tail' ? this.#pause() : this.#tail()));
    on(this.#nextButton, 'click', () => this.#page(this.#next));
    // A record that is being read must not scroll away.
    on(this.#list, 'click', () => this.#mode === 'tail' && this.#pause());

    this.#partition.value = this.#position.value = '';
    for (const control of byId<HTMLFormElement>('seek').elements) control.toggleAttribute('disabled', !mayRead);
    if (mayRead) this.#tail();
    else {
      this.#begin('paused', '');
      this.#note.textContent = 'Reading records needs the consume right on this topic.';
    }
  }

  update({ partitions }: TopicDescription): void {
    listPartitions(this.#partition, 'All partitions', partitions.length);
  }

  #setMode(mode: 'tail' | 'paused' | 'page', state: string): void {
    this.#mode = mode;
    this.#state.textContent = state;
    this.#state.classList.toggle('live', mode === 'tail');
    this.#tailButton.textContent = mode === 'tail' ? 'Pause' : 'Tail';
  }

  #pause(): void {
    this.#run?.abort();
    this.#setMode('paused', 'Paused');
  }

  #begin(mode: 'tail' | 'paused' | 'page', state: string): AbortSignal {
    this.#run?.abort();
    this.#run = new AbortController();
    this.#setMode(mode, state);
    this.#list.replaceChildren();
    this.#note.textContent = '';
    this.#nextButton.hidden = true;
    return this.#run.signal;
  }

  /** Ends whatever was being read, and runs `read` on the topic as it is now. */
  #start(mode: 'tail' | 'page', read: (source: Source) => Promise<void>): void {
    if (this.#signal.aborted) return;
    const signal = this.#begin(mode, 'Reading…');
    const client = this.#client;
    const partition = this.#partition.value === '' ? undefined : Number(this.#partition.value);
    let notes: string[] = [];
    const onNote = (note: string): void => {
      notes = [...new Set([...notes, note])].slice(-MAX_NOTES);
      if (!signal.aborted) this.#note.textContent = notes.join('\n');
    };
    client
      .describe(this.#topic, { signal })
      .then((topic) => read({ client, topic, partition, signal, onNote }))
      .catch((error: unknown) => {
        if (signal.aborted) return;
        this.#setMode('paused', 'Stopped');
        onNote(messageOf(error));
      });
  }

  #tail(): void {
    this.#start('tail', async (source) => {
      let pending: Row[] = [];
      let passedOver = 0;
      let timer: number | undefined;
      const draw = (): void => {
        timer = undefined;
        if (source.signal.aborted || this.#mode !== 'tail') return;
        this.#list.prepend(...pending.splice(0).reverse().map(recordView));
        while (this.#list.children.length > TAIL_ROWS) this.#list.lastElementChild!.remove();
        const state = this.#list.children.length === 0 ? 'Live, waiting for records' : 'Live, newest first';
        this.#state.textContent = state + (passedOver > 0 ? `; skipped ${formatCount(passedOver)} to keep up` : '');
      };
      await tail(source, (rows, skipped) => {
        passedOver += skipped + Math.max(0, pending.length + rows.length - TAIL_ROWS);
        pending = [...pending, ...rows].slice(-TAIL_ROWS);
        timer ??= setTimeout(draw, DRAW_MS);
      });
    });
  }

  #seek(): void {
    const text = this.#position.value.trim() || 'earliest';
    // Tables show offsets with commas.
    const position = positionFromText(/^[\d,]+$/.test(text) ? text.replaceAll(',', '') : text, Date.now());
    if (position === undefined) this.#note.textContent = `${JSON.stringify(text)} is not a position. ${POSITIONS}`;
    else this.#start('page', (source) => this.#showPage(source, startsAt(source, position)));
  }

  #page(starts: Starts | undefined): void {
    if (starts) this.#start('page', (source) => this.#showPage(source, starts));
  }

  async #showPage(source: Source, starts: Starts): Promise<void> {
    const { rows, next } = await readPage(source, starts);
    source.signal.throwIfAborted();
    this.#list.replaceChildren(...rows.map(recordView));
    this.#next = next;
    this.#nextButton.hidden = !next;
    const count = rows.length === 1 ? '1 record' : `${rows.length} records`;
    this.#state.textContent = rows.length === 0 ? 'No records from there on' : `${count}, oldest first`;
  }
}
