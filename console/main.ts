import type { Client } from '../client/client.ts';
import { sleep, systemClock } from '../util/clock.ts';
import { hasCode, messageOf } from '../protocol/errors.ts';
import type { Reply } from '../protocol/messages/operations.ts';
import { byId, html, listPartitions, patch } from './dom.ts';
import { openGroupTable } from './groups.ts';
import { showPartitions } from './partitions.ts';
import { Plot } from './plot.ts';
import { RecordBrowser } from './record-browser.ts';
import { openSendForm } from './send-form.ts';
import { askedTopic, connectHere, setToken, takeTokenFromAddress } from './session.ts';
import { Throughput } from './throughput.ts';

const POLL_MS = 1_000;
const SLOW_POLL_MS = 2_000;
const TIMEOUT_MS = 5_000;
/** Each partition costs a request, so a topic with more of them is asked less often. */
const PARTITIONS_PER_POLL = 200;
const NO_ANSWER = 'The broker does not answer, and the page keeps trying. ';

const topicMenu = byId<HTMLSelectElement>('topic');
/** Ends the connection, and all that uses it. */
let session = new AbortController();
/** What is wrong at present, by who found it. */
const problems = new Map<object, string>();

function show(view: 'sign-in' | 'no-topics' | 'page' | undefined): void {
  for (const id of ['sign-in', 'no-topics', 'page']) byId(id).hidden = id !== view;
  topicMenu.hidden = view !== 'page';
}

function report(finder: object, problem: string | undefined): void {
  if (problem === undefined) problems.delete(finder);
  else problems.set(finder, problem);
  const [first = ''] = problems.values();
  Object.assign(byId('problem'), { textContent: first, hidden: first === '' });
  byId('page').classList.toggle('stale', first !== '');
}

/** Repeats the step until the signal aborts, except while the tab is hidden. */
async function poll(signal: AbortSignal, step: () => Promise<void>, everyMs = () => SLOW_POLL_MS): Promise<void> {
  while (!signal.aborted) {
    try {
      if (!document.hidden) await step();
      report(step, undefined);
    } catch (error) {
      if (signal.aborted) break;
      if (hasCode(error, 'UNAUTHENTICATED')) askForToken(error.details.reason === 'missing' ? '' : error.message);
      else report(step, (hasCode(error, 'TIMEOUT', 'CONNECTION_LOST') ? NO_ANSWER : '') + messageOf(error));
    }
    await sleep(systemClock, everyMs(), signal).catch(() => {});
  }
  report(step, undefined);
}

function askForToken(refusal: string): void {
  setToken(undefined);
  endSession();
  byId('refusal').textContent = refusal;
  show('sign-in');
  byId('token').focus();
}

function endSession(): void {
  session.abort();
  session = new AbortController();
  show(undefined);
  byId('records').replaceChildren();
  byId('identity').textContent = '';
  byId('sign-out').hidden = true;
}

function startSession(): void {
  endSession();
  const { signal } = session;
  let client: Client;
  try {
    client = connectHere(signal);
  } catch (error) {
    return askForToken(messageOf(error));
  }
  let caller: Reply<'whoami'> | undefined;
  let topics: string[] = [];
  let open: { name: string; closer: AbortController } | undefined;
  signal.addEventListener('abort', () => open?.closer.abort());

  const route = (): void => {
    if (!caller) return;
    // A topic that was asked for and is missing says so itself.
    const topic = askedTopic() ?? topics.find((name) => name === topicMenu.value) ?? topics[0];
    const names = topic === undefined || topics.includes(topic) ? topics : [topic, ...topics];
    const rights = caller.rights.flatMap((right) => ((right.topic ?? topic) === topic ? right.can : []));
    const name = JSON.stringify([topic, topics.includes(topic ?? ''), rights]);
    patch(
      topicMenu,
      names.map((value) => html('option', { value }, value)),
    );
    if (topicMenu.value !== topic) topicMenu.value = topic ?? '';
    if (open?.name === name) return;
    open?.closer.abort();
    open = { name, closer: new AbortController() };
    show(topic === undefined ? 'no-topics' : 'page');
    if (topic !== undefined) openTopic(client, topic, rights, open.closer.signal);
  };
  addEventListener('hashchange', route, { signal });
  void poll(signal, async () => {
    const wait = { signal, timeoutMs: TIMEOUT_MS };
    [caller, topics] = await Promise.all([client.whoami(wait), client.topics(wait)]);
    signal.throwIfAborted();
    byId('identity').textContent = caller.identity ?? '';
    byId('sign-out').hidden = caller.identity === null;
    route();
  });
}

function openTopic(client: Client, topic: string, rights: readonly string[], signal: AbortSignal): void {
  document.title = `${topic} · logtopic`;
  const throughput = new Throughput();
  const plot = new Plot(signal);
  const refreshGroups = openGroupTable(client, topic, signal);
  const records = new RecordBrowser(client, topic, rights.includes('consume'), signal);
  openSendForm(client, topic, rights.includes('produce'), signal);
  for (const id of ['figures', 'partitions']) byId(id).replaceChildren();

  const everyMs = (): number => POLL_MS * Math.min(10, Math.max(1, throughput.rates.length / PARTITIONS_PER_POLL));
  const refresh = async (): Promise<void> => {
    // A partition that is down holds up the answer, but not the moment at which the others were read.
    const askedAt = performance.now();
    const description = await client.describe(topic, { signal, timeoutMs: TIMEOUT_MS });
    signal.throwIfAborted();
    const ends = description.partitions.map(({ endOffset }) => endOffset);
    throughput.add(askedAt, ends);
    showPartitions(description.partitions, throughput);
    plot.show(throughput.samples);
    records.update(description);
    listPartitions(byId('send-partition'), 'Chosen by the key', ends.length);
  };
  void poll(signal, refresh, everyMs);
  void poll(signal, refreshGroups);
}

// No form is ever sent: its fields, the token among them, would end up in a URL.
addEventListener('submit', (event) => event.preventDefault());
addEventListener('hashchange', () => takeTokenFromAddress() && startSession());
topicMenu.addEventListener('change', () => (location.hash = String(new URLSearchParams({ topic: topicMenu.value }))));
byId('sign-out').addEventListener('click', () => askForToken(''));
byId('sign-in').addEventListener('submit', () => {
  const field = byId<HTMLInputElement>('token');
  setToken(field.value);
  field.value = '';
  startSession();
});
takeTokenFromAddress();
startSession();
