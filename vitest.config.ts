import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const minutes = 60_000;

export default defineConfig({
  resolve: { alias: { '#native': fileURLToPath(new URL('protocol/native/node.ts', import.meta.url)) } },
  test: {
    globalSetup: 'test/support/build.ts',
    // Tests wait for conditions; these limits only end one that hangs.
    testTimeout: 2 * minutes,
    hookTimeout: 2 * minutes,
    expect: { poll: { timeout: minutes, interval: 20 } },
    projects: [
      {
        extends: true,
        test: {
          name: 'unit',
          include: ['test/**/*.test.ts', 'examples/**/*.test.ts'],
          exclude: ['test/e2e/**', 'test/interop/**', 'test/ecosystem/**', 'test/apiserver/**', 'test/overload/**'],
          maxWorkers: '100%',
        },
      },
      {
        extends: true,
        test: {
          name: 'interop',
          include: ['test/interop/**/*.test.ts'],
          testTimeout: 10 * minutes,
          hookTimeout: 10 * minutes,
          maxWorkers: '100%',
        },
      },
      {
        extends: true,
        test: {
          name: 'apiserver',
          include: ['test/apiserver/**/*.test.ts'],
          testTimeout: 10 * minutes,
          hookTimeout: 10 * minutes,
          fileParallelism: false,
        },
      },
      {
        extends: true,
        test: {
          name: 'ecosystem',
          include: ['test/ecosystem/**/*.test.ts'],
          testTimeout: 10 * minutes,
          hookTimeout: 10 * minutes,
          expect: { poll: { timeout: 3 * minutes, interval: 250 } },
          fileParallelism: false,
        },
      },
      {
        extends: true,
        test: {
          name: 'overload',
          include: ['test/overload/**/*.test.ts'],
          testTimeout: 10 * minutes,
          expect: { poll: { timeout: 5 * minutes, interval: 100 } },
          fileParallelism: false,
        },
      },
      {
        extends: true,
        test: {
          name: 'e2e',
          include: ['test/e2e/**/*.test.ts'],
          testTimeout: 10 * minutes,
          hookTimeout: 10 * minutes,
          fileParallelism: false,
        },
      },
    ],
  },
});
