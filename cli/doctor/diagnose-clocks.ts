/** From what the brokers say of their clocks to findings. No I/O. */
import { DEFAULT_TUNABLES } from '../../broker/log/tunables.ts';
import { formatCount } from '../terminal/format.ts';
import type { Commands, Finding, Observed } from './findings.ts';

const RECENT_JUMP_MS = 3_600_000;
const UNITS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
  ['second', 1_000],
] as const;

function roughly(durationMs: number): string {
  const length = Math.abs(durationMs);
  const [unit, unitMs] = UNITS.find(([, each]) => length >= 2 * each) ?? UNITS[3];
  return formatCount(Math.round(length / unitMs), unit);
}

export function diagnoseClocks({ reports }: Observed, commands: Commands): Finding[] {
  return [...reports].flatMap(([broker, { clock }]): Finding[] => {
    if (!clock) return [];
    const { skewMs, jump } = clock;
    const base = { subject: `broker ${broker}`, next: commands.broker(broker) };
    if (Math.abs(skewMs) > DEFAULT_TUNABLES.clockToleranceMs) {
      const problem = `Its wall clock is ${roughly(skewMs)} ${skewMs > 0 ? 'ahead' : 'behind'}.`;
      const advice = "Set its host's clock right, and keep it in step with NTP.";
      const risk =
        reports.size > 1
          ? ({ data: 'safe', because: 'Nothing is removed by age on the word of one clock.' } as const)
          : ({ data: 'at-risk', because: 'With no peer to ask, it believes its clock an hour after a jump.' } as const);
      return [{ ...base, severity: 'fault', code: 'ClockSkew', problem, ...risk, advice }];
    }
    if (!jump || jump.agoMs > RECENT_JUMP_MS) return [];
    const problem = `Its wall clock jumped ${roughly(jump.byMs)} ${jump.byMs > 0 ? 'forward' : 'back'}, ${roughly(jump.agoMs)} ago.`;
    const because = 'Data ages by running time until the clock is confirmed.';
    const advice = 'Find out what set the clock of its host.';
    return [{ ...base, severity: 'warning', code: 'ClockJumped', problem, data: 'safe', because, advice }];
  });
}
