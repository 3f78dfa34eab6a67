import { expect, test } from 'vitest';
import { diagnoseClocks } from '../../../cli/doctor/diagnose-clocks.ts';

const commands = { logtopic: () => '', broker: (broker: number) => `look at ${broker}`, disk: () => '' };
const right = { trusted: true, skewMs: 40 };
const jumped = (agoMs: number) => ({ ...right, jump: { byMs: -7_200_000, agoMs } });

test.each([
  { name: 'clocks that agree, and a broker that does not say', clocks: [right, undefined], want: [] },
  {
    name: 'one behind its peer',
    clocks: [right, { trusted: false, skewMs: -90_000 }],
    want: ['fault ClockSkew safe, broker 1: Its wall clock is 90 seconds behind.'],
  },
  {
    name: 'one ahead with no peer',
    clocks: [{ trusted: false, skewMs: 8 * 86_400_000 }],
    want: ['fault ClockSkew at-risk, broker 0: Its wall clock is 8 days ahead.'],
  },
  {
    name: 'a jump that is over',
    clocks: [jumped(300_000), jumped(4_000_000)],
    want: ['warning ClockJumped safe, broker 0: Its wall clock jumped 2 hours back, 5 minutes ago.'],
  },
])('the doctor on $name', ({ clocks, want }) => {
  const reports = new Map(clocks.map((clock, broker) => [broker, { clock } as never]));
  const findings = diagnoseClocks({ reports, partitions: [], silent: new Map(), lag: [] }, commands);
  expect(findings.map((one) => `${one.severity} ${one.code} ${one.data}, ${one.subject}: ${one.problem}`)).toEqual(
    want,
  );
});
