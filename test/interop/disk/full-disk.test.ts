import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { tempDir } from '../../support/temp.ts';

const SCRIPT = fileURLToPath(new URL('../../broker/log/fill-volume.ts', import.meta.url));

test('on a real 16 MiB tmpfs, it refuses early, reads on, starts with no byte free, and resumes by itself', () => {
  // The mount lives in a namespace of its own, so it goes when the script ends, however that happens.
  const namespace = process.getuid?.() === 0 ? ['--mount'] : ['--user', '--map-root-user', '--mount'];
  const shell =
    'mount -t tmpfs -o size=16m tmpfs "$1" && exec "$2" --import tsx --conditions=logtopic-source "$3" "$1"';
  const output = execFileSync('unshare', [...namespace, 'sh', '-c', shell, 'sh', tempDir(), process.execPath, SCRIPT], {
    encoding: 'utf8',
    timeout: 300_000,
  });
  const seen = JSON.parse(output);
  expect(seen).toMatchObject({
    refusal: 'DISK_FULL',
    readWhileFull: seen.acknowledged,
    freeAtRestart: 0,
    fullAtRestart: true,
    readAfterRestart: seen.acknowledged,
    replicaState: 'stored on a full volume',
    nextOffset: seen.acknowledged,
    failures: [],
  });
  expect(seen.freeAtRefusal).toBeGreaterThan(1024 * 1024);
  expect(seen.acknowledged * 32 * 1024).toBeGreaterThan(11 * 1024 * 1024);
});
