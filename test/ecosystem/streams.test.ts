import { test } from 'vitest';
import { startBrokers } from './support/local.ts';
import { countWords } from './support/streams.ts';

test('two instances of a Streams word count share the work, and one takes over', async () => {
  await countWords(await startBrokers());
});
