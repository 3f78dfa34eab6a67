import type { Scenario } from '../../harness.ts';
import { preparePauses } from '../../pause.ts';

const TIMEOUT_MS = 2_000;
const FAULTS = [
  { signal: 'SIGKILL', label: 'a broker is killed', share: 0.5 },
  { signal: 'SIGSTOP', label: 'a broker falls silent', share: 1.5 },
  { signal: 'SIGTERM', label: 'a planned hand-over', share: 0.25 },
] as const;

export const scenario: Scenario = {
  title: 'The pause in acknowledgements when a broker goes',
  async run(bench) {
    for (const partitions of bench.size({ full: [1, 100], quick: [1, 100], smoke: [3] })) {
      const results = await bench.scope(async () => {
        const pauseAfter = await preparePauses(bench, partitions);
        const sides = Object.fromEntries(FAULTS.map(({ signal }) => [signal, () => pauseAfter(signal)]));
        return bench.compare(sides, bench.size({ full: 3, quick: 1, smoke: 1 }));
      });
      for (const { signal, label, share } of FAULTS) {
        const { pauseMs } = results[signal]!;
        const what = `${label}, ${partitions} ${partitions === 1 ? 'partition' : 'partitions'}`;
        bench.figure(`Longest wait: ${what}`, 'ms', pauseMs);
        const timeouts = pauseMs.map(() => TIMEOUT_MS);
        bench.target(`Pause / failoverTimeout: ${what}`, pauseMs, timeouts, {
          atMost: share * (partitions > 1 ? 2 : 1),
        });
      }
    }
    bench.note(
      'Three broker processes with default settings: 3 replicas, fsync, a failoverTimeout of 2 s. The broker that leads ' +
        'the most partitions goes, and stays away until writes go on. The figure is the longest that any one record ' +
        'waited. Every record is read back.',
    );
  },
};
