import type { ComponentChildren, VNode } from 'preact';
import { hrefOf } from '../address.ts';
import type { Address } from '../address.ts';
import { formatCount, formatSeconds } from '../format.ts';
import { visible } from '../records/text.ts';
import type { Health } from '../status/health.ts';
import type { Lag } from '../status/lag.ts';
import type { Total } from '../status/total.ts';
import type { Column } from './table.tsx';

const LOW_HEADROOM_SECONDS = 3_600;
const TONES: Record<Health, string> = {
  Unavailable: 'bad',
  'Refusing writes': 'bad',
  Damaged: 'bad',
  Degraded: 'warn',
  'Held up': 'warn',
  Unknown: 'faint',
  Healthy: 'good',
};

export const RATE_HELP = 'Offsets written each second. Transaction markers and aborted records count too';

export function Figures({ of }: { of: Readonly<Record<string, ComponentChildren>> }): VNode {
  return (
    <dl class="figures">
      {Object.entries(of).map(([name, value]) => (
        <div>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function HealthBadge({ health }: { health: Health }): VNode {
  return <span class={`badge ${TONES[health]}`}>{health}</span>;
}

export function Amount({ of, format = formatCount }: { of: Total; format?: (amount: number) => string }): VNode {
  if (of.complete) return <>{format(of.known)}</>;
  return <span class="faint">unknown{of.known > 0 && <small>{` (at least ${format(of.known)})`}</small>}</span>;
}

export function LagAmount({ lag }: { lag: Lag | undefined }): VNode {
  if (!lag) return <span class="faint">no group</span>;
  if (lag.pastEnd) return <span class="bad">past the end</span>;
  return (
    <>
      <Amount of={lag.records} />
      {lag.expiredRecords > 0 && <small class="bad">{` (${formatCount(lag.expiredRecords)} missed)`}</small>}
    </>
  );
}

export function lagColumns<T>(lagOf: (item: T) => Lag): Column<T>[] {
  const headroom = ({ records, headroomSeconds }: Lag): VNode => {
    const isLow = records.known > 0 && (headroomSeconds ?? Infinity) < LOW_HEADROOM_SECONDS;
    return <span class={isLow ? 'warn' : undefined}>{formatSeconds(headroomSeconds)}</span>;
  };
  return [
    { name: 'Lag', class: 'number', cell: (item) => <LagAmount lag={lagOf(item)} /> },
    {
      name: 'Behind',
      class: 'number',
      help: 'The age of the oldest record that is not committed',
      cell: (item) => formatSeconds(lagOf(item).seconds),
    },
    {
      name: 'Headroom',
      class: 'number wide',
      help: 'How long until retention deletes a record that it needs',
      cell: (item) => headroom(lagOf(item)),
    },
  ];
}

/** Always whole, and isolated, so that right-to-left text in it cannot reorder what stands beside it. */
export function Name({ text, to }: { text: string; to?: Address }): VNode {
  const name = <bdi class="name">{visible(text)}</bdi>;
  return to ? <a href={hrefOf(to)}>{name}</a> : name;
}
