import { execFileSync } from 'node:child_process';

/** Tests start real processes and workers from `dist`, so it must match the source. */
export default function build() {
  if (process.env.LOGTOPIC_TEST_BUILT) return;
  execFileSync('npm', ['run', '--silent', 'build'], { stdio: 'inherit' });
  // Every project inherits this step; one build serves them all.
  process.env.LOGTOPIC_TEST_BUILT = '1';
}
