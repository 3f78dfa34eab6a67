import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { startBrokerSet } from '../../support/broker-set.ts';
import type { Topic } from '../../support/broker-set.ts';
import { tempDir } from '../../support/temp.ts';
import type { Release } from './release.ts';

/** Three brokers, each of the given release. `serve` starts one that has ended again, with the release set by then. */
export async function mixedSet(releases: Release[], topics: Topic[]) {
  const file = join(tempDir(), 'releases.json');
  const choose = () => {
    writeFileSync(`${file}.new`, JSON.stringify(releases.map(({ home }) => home)));
    renameSync(`${file}.new`, file);
  };
  choose();
  const env = { RELEASES: file, NODE_OPTIONS: `--import=${new URL('release-switch.mjs', import.meta.url).href}` };
  const set = await startBrokerSet({ brokers: 3, topics, env });
  onTestFinished(async () => void (await set.stop()));
  const expectReleases = () => {
    for (const [broker, { pid }] of set.brokers.entries()) {
      expect(set.output()).toContain(`process ${pid} runs ${releases[broker]!.home}\n`);
    }
  };
  expectReleases();
  const restart = async (broker: number, signal: NodeJS.Signals, release = releases[broker]!) => {
    releases[broker] = release;
    choose();
    const started = set.nextLine(new RegExp(`broker ${broker} pid`));
    process.kill(set.brokers[broker]!.pid, signal);
    await started;
    expectReleases();
  };
  return { ...set, restart };
}
