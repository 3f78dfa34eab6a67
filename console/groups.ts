import type { Client } from '../client/client.ts';
import type { GroupDescription } from '../client/group/admin.ts';
import { hasCode, messageOf } from '../protocol/errors.ts';
import { byId, html, patch } from './dom.ts';
import { formatCount, formatSeconds } from './format.ts';

type Lag = GroupDescription['partitions'][number];

/** Each costs the coordinator a request at every refresh. */
const MAX_GROUPS = 50;
const TIMEOUT_MS = 10_000;
const LOW_HEADROOM_SECONDS = 3_600;

/** The groups that read one topic. A group's row opens to show its partitions. Gives how to refresh it. */
export function openGroupTable(client: Client, topic: string, signal: AbortSignal): () => Promise<void> {
  const body = byId('groups');
  const footnote = byId('groups-note');
  const opened = new Set<string>();
  let groups: GroupDescription[] = [];

  show('');
  body.addEventListener('click', ({ target }) => toggle(target), { signal });
  return refresh;

  async function refresh(): Promise<void> {
    const wait = { signal, timeoutMs: TIMEOUT_MS };
    try {
      const listed = await client.groups.list({ topic, ...wait });
      const describing = listed.slice(0, MAX_GROUPS).map(({ group }) =>
        client.groups.describe(group, wait).catch((error: unknown) => {
          if (hasCode(error, 'UNKNOWN_GROUP', 'FORBIDDEN')) return [];
          throw error;
        }),
      );
      groups = (await Promise.all(describing)).flat();
      const hidden = listed.length - groups.length;
      const more = hidden > 0 ? `${hidden} more are not shown. See them with: logtopic groups` : '';
      show(listed.length === 0 ? 'No group reads this topic.' : more);
    } catch (error) {
      groups = [];
      show(messageOf(error));
    }
  }

  function toggle(target: EventTarget | null): void {
    if (!(target instanceof HTMLButtonElement)) return;
    if (!opened.delete(target.value)) opened.add(target.value);
    // Changed in place, so that it keeps the focus.
    target.ariaExpanded = String(opened.has(target.value));
    show(footnote.textContent);
  }

  function show(note: string): void {
    if (signal.aborted) return;
    footnote.textContent = note;
    patch(body, groups.flatMap(rowsOf));
  }

  function rowsOf({ group, members, partitions }: GroupDescription): HTMLElement[] {
    const lags = partitions.filter((lag) => lag.topic === topic);
    const open = opened.has(group);
    const name = html('button', { value: group, title: group, 'aria-expanded': String(open) }, group);
    const owner = (id: string | null): string => members.find(({ member }) => member === id)?.name ?? id ?? 'no owner';
    const count = html('td', { class: 'number wide' }, String(members.length));
    const parts = (open ? lags : []).map((lag) =>
      html(
        'tr',
        { class: 'part' },
        html('td', {}, `#${lag.partition} at offset ${formatCount(lag.offset)}`),
        html('td', { class: 'number wide', title: owner(lag.member) }, owner(lag.member).slice(0, 12)),
        ...lagCells([lag]),
      ),
    );
    return [html('tr', {}, html('td', {}, name), count, ...lagCells(lags)), ...parts];
  }
}

/** The sum of the lags, and the worst of the times. */
function lagCells(lags: readonly Lag[]): HTMLElement[] {
  const over = (field: keyof Lag, combine: (a: number, b: number) => number): number | null => {
    const known = lags.map((lag) => lag[field]).filter((value) => typeof value === 'number');
    return known.length === 0 ? null : known.reduce((a, b) => combine(a, b));
  };
  const records = over('lagRecords', (a, b) => a + b);
  const expired = over('expiredRecords', (a, b) => a + b);
  const headroom = over('secondsUntilOvertaken', Math.min);
  const tone = expired ? 'bad' : records && (headroom ?? Infinity) < LOW_HEADROOM_SECONDS ? 'warn' : '';
  const past = lags.some(({ offsetsPastEnd }) => offsetsPastEnd);
  // A sum that leaves partitions out must not pass for the whole.
  const count = `${records !== null && lags.some(({ lagRecords }) => lagRecords === null) ? '≥ ' : ''}${formatCount(records)}`;
  return [
    html('td', { class: past ? 'number bad' : 'number' }, past ? 'past the end' : count),
    html('td', { class: 'number' }, formatSeconds(over('lagSeconds', Math.max))),
    html('td', { class: `number ${tone}` }, expired ? `${formatCount(expired)} missed` : formatSeconds(headroom)),
  ];
}
