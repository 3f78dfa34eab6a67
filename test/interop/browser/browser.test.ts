import { expect, onTestFinished, test } from 'vitest';
import { startBroker } from '../../../broker/main.ts';
import { launchChromium, servePages } from '../../support/chromium.ts';

const page = (url: string) => `<!doctype html>
<ul></ul>
<output></output>
<script>
  const topic = '${url}/v1/topics/chat';
  const say = (text) => (document.querySelector('output').textContent += text + ';');
  const reader = new WebSocket(topic + '/consume?from=latest');
  reader.onerror = () => say('refused');
  reader.onmessage = ({ data }) => {
    const { offset, value } = JSON.parse(data);
    document.querySelector('ul').appendChild(document.createElement('li')).textContent = offset + ' ' + value.slice(0, 20);
  };
  reader.onopen = () => {
    const writer = new WebSocket(topic + '/produce');
    writer.onopen = () => writer.send(JSON.stringify([{ value: '<b>héllo</b>' }, { value: 'x'.repeat(500000) }]));
    writer.onmessage = async ({ data }) => {
      say('stored ' + JSON.parse(data).offsets.length);
      const request = { method: 'POST', headers: { 'content-type': 'application/json' }, body: '{"value":"posted"}' };
      const response = await fetch(topic.replace('ws', 'http') + '/records', request);
      say('posted at ' + (await response.json()).offsets[0].offset);
    };
  };
</script>`;

test('a page with a bare WebSocket produces and consumes, unless it comes from a foreign origin', async () => {
  const broker = await startBroker();
  onTestFinished(broker.stop);
  const origin = await servePages({ '/': page(broker.url) });
  const browser = await launchChromium(['--host-resolver-rules=MAP foreign.test 127.0.0.1']);
  const tab = await browser.newPage();

  await tab.goto(origin);
  await expect
    .poll(() => tab.locator('li').allTextContents())
    .toEqual(['0 <b>héllo</b>', `1 ${'x'.repeat(20)}`, '2 posted']);
  await expect.poll(() => tab.locator('output').textContent()).toBe('stored 2;posted at 2;');

  await tab.goto(origin.replace('127.0.0.1', 'foreign.test'));
  await expect.poll(() => tab.locator('output').textContent()).toBe('refused;');
  expect(await (await fetch(broker.metricsUrl)).text()).toContain('{operation="http",code="FORBIDDEN"} 1');
});
