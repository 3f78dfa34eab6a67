import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { startBroker } from '../../../broker/main.ts';
import { connect } from '../../../client/index.ts';
import { CODECS } from '../../../protocol/codecs/codecs.ts';
import { bundleClient } from '../../support/browser-bundle.ts';
import { launchChromium, servePages } from '../../support/chromium.ts';
import { tempDir } from '../../support/temp.ts';

const LIVE_PAGE = readFileSync(new URL('../../../examples/live-page/index.html', import.meta.url), 'utf8');

async function open(html: string, dataDir?: string) {
  const broker = await startBroker({ dataDir });
  const client = connect({ url: broker.url });
  onTestFinished(() => client.close().finally(broker.stop));
  const origin = await servePages({ '/': html, '/client.js': (await bundleClient()).code });
  const page = await (await launchChromium()).newPage();
  await page.goto(`${origin}/?url=${encodeURIComponent(broker.url)}`, { waitUntil: 'commit' });
  return { client, page, url: broker.url, broker };
}

test('the live page shows records as text as they arrive, and sends what is typed', async () => {
  const { client, page } = await open(LIVE_PAGE);
  const shown = () => page.locator('li').allTextContents();
  await client.producer({ topic: 'chat' }).send('<b>hello</b>');
  await expect.poll(shown).toEqual(['<b>hello</b>']);
  await page.getByLabel('Message').fill('grüß dich');
  await page.getByRole('button').click();
  await expect.poll(shown).toEqual(['grüß dich', '<b>hello</b>']);
});

test.each([
  { name: 'with its data', keeps: true, shown: ['after', 'before'] },
  { name: 'without its data', keeps: false, shown: ['after'] },
])('the live page goes on after the broker restarts $name', async ({ keeps, shown }) => {
  const dataDir = keeps ? tempDir() : undefined;
  const { page, broker } = await open(LIVE_PAGE, dataDir);
  const status = () => page.getByRole('status').textContent();
  const say = async (text: string) => {
    await page.getByLabel('Message').fill(text);
    await page.getByRole('button').click();
  };
  await say('before');
  await expect.poll(() => page.locator('li').allTextContents()).toEqual(['before']);
  await broker.stop();
  await expect.poll(status).not.toBe('');
  onTestFinished((await startBroker({ dataDir, port: Number(new URL(broker.url).port) })).stop);
  await expect.poll(status).toBe('');
  await say('after');
  await expect.poll(() => page.locator('li').allTextContents()).toEqual(shown);
});

test('a page reads every codec as a member of a group, and commits', async () => {
  const { client, page, url } = await open('<!doctype html>');
  const values = CODECS.map((codec) => codec.repeat(100));
  for (const [i, compression] of CODECS.entries())
    await client.producer({ topic: 'mixed', compression }).send(values[i]!);
  const read = await page.evaluate(`(async () => {
    const client = (await import('/client.js')).connect({ url: ${JSON.stringify(url)} });
    const texts = [];
    for await (const batch of client.consumeGroup({ group: 'page', topic: 'mixed', untilEnd: true })) {
      texts.push(...batch.records.map((record) => record.text()));
    }
    return texts;
  })()`);
  expect(read).toEqual(values);
  expect((await client.groups.describe('page')).partitions).toMatchObject([{ offset: values.length, lagRecords: 0 }]);
});

test('a page writes gzip and snappy, and refuses the codecs that it can only read', async () => {
  const { client, page, url } = await open('<!doctype html>');
  const outcomes = await page.evaluate(`(async () => {
    const client = (await import('/client.js')).connect({ url: ${JSON.stringify(url)} });
    const outcomes = {};
    for (const compression of ${JSON.stringify(CODECS)}) {
      try {
        outcomes[compression] = (await client.producer({ topic: 'mixed', compression }).send(compression)).offset;
      } catch (error) {
        outcomes[compression] = error.code;
      }
    }
    return outcomes;
  })()`);
  expect(outcomes).toEqual({ none: 0, gzip: 1, snappy: 2, lz4: 'UNSUPPORTED_CODEC', zstd: 'UNSUPPORTED_CODEC' });
  const texts: unknown[] = [];
  for await (const { records } of client.consume({ topic: 'mixed', untilEnd: true })) {
    texts.push(...records.map((record) => record.text()));
  }
  expect(texts).toEqual(['none', 'gzip', 'snappy']);
});
