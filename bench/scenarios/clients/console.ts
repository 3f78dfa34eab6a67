import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { range } from '../../../util/collections.ts';
import { forEachLimited } from '../../../util/for-each-limited.ts';
import { CLI, produce, startBroker } from '../../broker.ts';
import { timed } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';
import { openPage } from '../../systems/chromium.ts';
import type { RunInPage } from '../../systems/chromium.ts';

const SIZE = 1024;
const PARTITIONS = 6;
const NEEDLE = 'misplaced-parcel';
/** What the Web Vitals call a good response to an interaction. */
const RESPONSIVE_MS = 200;

/** In the page: keeps the longest time for which it could not have answered an input. */
const WATCH_STALLS = `{
  globalThis.longestStallMs = 0;
  let last = performance.now();
  setInterval(() => {
    longestStallMs = Math.max(longestStallMs, performance.now() - last);
    last = performance.now();
  }, 10);
}`;

const consoleAt = (url: string): string => `${url.replace('ws', 'http')}/console/`;

/** Runs the script in the page, and gives the milliseconds until an element has been drawn with this text. */
function untilDrawn(page: RunInPage, script: string, selector: string, text: string): Promise<number> {
  return page<number>(`(async () => {
    const start = performance.now();
    ${script};
    // Looking at every frame would make the browser draw frames that it otherwise skips.
    while (document.querySelector(${JSON.stringify(selector)})?.textContent !== ${JSON.stringify(text)}) {
      await new Promise((resolve) => setTimeout(resolve, 20));
    }
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - start;
  })()`);
}

async function manyTopics(bench: Bench): Promise<void> {
  const count = bench.size({ full: 1000, quick: 1000, smoke: 3 });
  const topics = Object.fromEntries(range(count).map((index) => [`topic-${index}`, {}]));
  const { client, url } = await startBroker(bench, { topics });
  const prepare = async (index: number): Promise<void> => {
    const topic = `topic-${index}`;
    await produce(client, { topic, to: index + 1 }, () => ({ value: 'a' }));
    await client.groups.reset(`group-${index}`, [{ topic, to: 'earliest' }]);
  };
  await forEachLimited(range(count), prepare, 16);

  const [first, worst] = ['tbody td', count - 1];
  const filter = `const field = document.querySelector('[type=search]');
    field.value = 'topic-0';
    field.dispatchEvent(new Event('input'))`;
  const visit = async (): Promise<Record<'load' | 'filter' | 'groups' | 'topics' | 'stall', number>> => {
    const page = await openPage(bench, consoleAt(url));
    await untilDrawn(page, '', first, `topic-${worst}`);
    const load = await page<number>('performance.now()');
    await page(WATCH_STALLS);
    const steps = {
      filter: await untilDrawn(page, filter, first, 'topic-0'),
      groups: await untilDrawn(page, "location.hash = 'view=groups'", first, `group-${worst}`),
      topics: await untilDrawn(page, "location.hash = ''", first, `topic-${worst}`),
    };
    await delay(bench.size({ full: 10_000, quick: 5_000, smoke: 10 }));
    return { load, ...steps, stall: await page<number>('longestStallMs') };
  };
  const { page: ms } = await bench.compare({ page: visit });
  const where = `${count} topics and ${count} groups`;
  bench.figure(`Loading the overview, ${where}`, 'ms', ms.load);
  const responses = {
    'Filtering the topics': ms.filter,
    'Opening the groups': ms.groups,
    'Opening the topics': ms.topics,
    'The longest stall, also while it refreshes': ms.stall,
  };
  for (const [label, samples] of Object.entries(responses)) {
    bench.figure(`${label}, ${where}`, 'ms', samples);
    const limit = samples.map(() => RESPONSIVE_MS);
    bench.target(`${label}, against ${RESPONSIVE_MS} ms`, samples, limit, { atMost: 1 });
  }
}

async function searching(bench: Bench): Promise<void> {
  const count = bench.size({ full: 1_000_000, quick: 300_000, smoke: 2_000 });
  const { client, url } = await startBroker(bench, { topics: { bench: { partitions: PARTITIONS } } });
  const values = new Values(SIZE, count);
  const wanted = Buffer.from(JSON.stringify({ status: NEEDLE, path: 'a/b' }).padEnd(SIZE));
  await produce(client, { topic: 'bench', to: count }, (index) => ({
    partition: index % PARTITIONS,
    value: index === count - 1 ? wanted : values.at(index),
  }));

  const consume = (flags: string[]) => async (): Promise<{ rate: number }> => {
    const args = [CLI, 'consume', 'bench', '--url', url, '--until-end', ...flags];
    const seconds = await timed(async () => {
      const [code] = (await once(spawn(process.execPath, args, { stdio: 'ignore' }), 'exit')) as [number | null];
      if (code !== 0) throw new Error(`logtopic consume exited with ${code}`);
    });
    return { rate: count / seconds };
  };
  const search = (query: string) => async (): Promise<{ rate: number }> => {
    const page = await openPage(bench, `${consoleAt(url)}#topic=bench&tab=search`);
    await untilDrawn(page, '', 'form button', 'Search');
    const ms = await untilDrawn(page, `location.hash += '&${query}'`, '#search-state', 'Done');
    const said = await page<string>("document.querySelector('#extent').textContent");
    if (said !== `1 match in ${count.toLocaleString('en-US')} records`) throw new Error(`The search found ${said}`);
    return { rate: (1000 * count) / ms };
  };
  const sides = {
    plain: consume([]),
    grep: consume(['--grep', NEEDLE]),
    text: search(`text=${NEEDLE}`),
    field: search(`field=status%3D${NEEDLE}`),
    // JSON can write a slash in several ways, so the broker can leave nothing out.
    unfiltered: search('field=path%3Da%2Fb'),
  };
  await bench.warmUp({ plain: sides.plain });
  const { plain, grep, text, field, unfiltered } = await bench.compare(sides);
  bench.figure('logtopic consume', 'records/s', plain.rate);
  bench.figure('logtopic consume --grep', 'records/s', grep.rate);
  bench.figure('Searching for text', 'records/s', text.rate);
  bench.figure('Searching for a JSON field', 'records/s', field.rate);
  bench.figure('Searching where the broker can leave nothing out', 'records/s', unfiltered.rate);
  bench.target('Searching for text / logtopic consume', text.rate, plain.rate, { atLeast: 0.5 });
  bench.target('Searching for a JSON field / logtopic consume', field.rate, plain.rate, { atLeast: 0.5 });
  bench.note(
    `The search is for one of ${count} records of ${SIZE} bytes, in ${PARTITIONS} partitions of one broker. ` +
      "The command's time includes its start, and its output is thrown away. The broker leaves out the batches that " +
      'cannot match. It cannot do so for compressed ones, nor for a few JSON values, and the page then checks them all.',
  );
}

export const scenario: Scenario = {
  title: 'The console, in headless Chromium',
  async run(bench) {
    await bench.scope(() => manyTopics(bench));
    await bench.scope(() => searching(bench));
  },
};
