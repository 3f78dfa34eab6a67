import { createInterface } from 'node:readline';

export async function agrees(): Promise<boolean> {
  process.stderr.write('This cannot be undone. Type yes to go on: ');
  const lines = createInterface({ input: process.stdin, terminal: false });
  const answer = await lines[Symbol.asyncIterator]().next();
  lines.close();
  process.stdin.destroy();
  if (answer.done || !process.stdin.isTTY) process.stderr.write('\n');
  return !answer.done && /^y(es)?$/i.test(answer.value.trim());
}
