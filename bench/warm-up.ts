import { availableParallelism } from 'node:os';
import { timed } from './harness.ts';
import type { Bench } from './harness.ts';
import type { Cluster, Topic } from './systems/system.ts';

/** Of the machine. Each turn makes and deletes a topic, so the compilers never fall wholly silent. */
const QUIET_SHARE = 0.05;

/** Gives a system on the JVM turns that are not counted, until its compilers are quiet. A cold one looks far too slow. */
export async function untilCompiled(
  bench: Bench,
  cluster: Cluster<Topic>,
  turn: () => Promise<unknown>,
): Promise<void> {
  const limit = bench.size({ full: 300, quick: 20, smoke: 0 });
  let [seconds, share] = [0, 1];
  while (seconds < limit && share >= QUIET_SHARE) {
    const before = cluster.compilerSeconds!();
    const took = await timed(() => bench.scope(turn));
    share = (cluster.compilerSeconds!() - before) / took / availableParallelism();
    seconds += took;
  }
  if (limit === 0 || share < QUIET_SHARE) return;
  bench.note(`After ${limit} s of warm-up, Kafka's compilers STILL took ${Math.round(100 * share)}% of the machine.`);
}
