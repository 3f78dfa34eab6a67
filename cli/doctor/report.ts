import { formatCount, formatLines } from '../terminal/format.ts';
import { worstRisk } from './findings.ts';
import type { Finding, Risk } from './findings.ts';

export interface Report {
  readonly healthy: boolean;
  /** The worst of the findings. */
  readonly data: Risk;
  readonly checked: { readonly topics: number; readonly partitions: number; readonly brokers: number };
  readonly findings: readonly Finding[];
}

const RISK_WORDS: Record<Risk, string> = { safe: 'safe', unknown: 'unknown', 'at-risk': 'AT RISK', lost: 'LOST' };

/** Faults come first, and otherwise causes stay ahead of their effects. */
export function reportOf(findings: readonly Finding[], checked: Report['checked']): Report {
  const faults = findings.filter(({ severity }) => severity === 'fault');
  const warnings = findings.filter(({ severity }) => severity === 'warning');
  return { healthy: faults.length === 0, data: worstRisk(findings), checked, findings: [...faults, ...warnings] };
}

export function formatReport({ findings, checked, data }: Report): string {
  const blocks = findings.flatMap((finding) => [
    `${finding.severity.toUpperCase()} ${finding.code}: ${finding.subject}`,
    `  ${finding.problem}`,
    `  Data: ${RISK_WORDS[finding.data]}. ${finding.because}`,
    ...(finding.advice ? [`  ${finding.advice}`] : []),
    `  Next: ${finding.next}`,
    '',
  ]);
  const faults = findings.filter(({ severity }) => severity === 'fault').length;
  const scope = `${formatCount(checked.topics, 'topic')}, ${formatCount(checked.partitions, 'partition')} and ${formatCount(checked.brokers, 'broker')}`;
  const tally = `${formatCount(faults, 'fault')} and ${formatCount(findings.length - faults, 'warning')}`;
  const last = findings.length === 0 ? `No fault in ${scope}.` : `${tally} in ${scope}. Data: ${RISK_WORDS[data]}.`;
  return formatLines([...blocks, last]);
}
