import type { VNode } from 'preact';
import { hrefOf } from '../address.ts';
import type { Address } from '../address.ts';
import { formatBytes, formatCount, formatRate } from '../format.ts';
import { may } from '../session/rights.ts';
import { ALL_TOPICS } from '../status/rates.ts';
import type { TopicStatus } from '../status/status.ts';
import { totalOf } from '../status/total.ts';
import { RateChart } from '../widgets/chart.tsx';
import { Amount, Figures, HealthBadge, LagAmount, Name, RATE_HELP } from '../widgets/figures.tsx';
import { useSession } from '../widgets/hooks.ts';
import { Filter, matchesFilter, Table } from '../widgets/table.tsx';
import type { Column } from '../widgets/table.tsx';

const COLUMNS: Column<TopicStatus>[] = [
  { name: 'Topic', cell: ({ topic }) => <Name text={topic} to={{ topic }} /> },
  { name: 'Health', cell: ({ health }) => <HealthBadge health={health} /> },
  { name: 'Why', class: 'wide faint', cell: reasonOf },
  { name: 'Partitions', class: 'number wide', cell: ({ partitions }) => formatCount(partitions.length) },
  {
    name: 'Rate',
    class: 'number wide',
    help: RATE_HELP,
    cell: ({ rate }) => <Amount of={rate} format={formatRate} />,
  },
  {
    name: 'Size',
    class: 'number wide',
    help: 'Of one replica',
    cell: ({ sizeBytes }) => <Amount of={sizeBytes} format={formatBytes} />,
  },
  {
    name: 'Lag',
    class: 'number',
    help: 'The worst among the groups that you may see',
    cell: ({ lag }) => <LagAmount lag={lag} />,
  },
];

function reasonOf({ health, partitions }: TopicStatus): string {
  const [first, ...others] = partitions.filter((each) => each.health === health && each.problems.length > 0);
  if (!first) return '';
  return `Partition ${first.partition}${others.length > 0 ? ` and ${others.length} more` : ''}: ${first.problems[0]}`;
}

export function Overview({ here }: { here: Address }): VNode {
  const { topics, brokers, caller, stale } = useSession().status;
  const healthy = topics.filter(({ health }) => health === 'Healthy').length;
  const up = brokers.filter(({ state }) => state === 'up').length;
  const share = (part: number, all: number): VNode =>
    stale ? (
      <span class="faint">unknown</span>
    ) : (
      <span class={part < all ? 'bad' : undefined}>{`${formatCount(part)} of ${formatCount(all)}`}</span>
    );
  return (
    <>
      <div class="title">
        <h1>Topics</h1>
        <Filter label="Filter by name or health" />
        {may(caller, 'manage') && (
          <a class="button" href={hrefOf({ view: 'create' })}>
            New topic
          </a>
        )}
      </div>
      <section class="card summary">
        <Figures
          of={{
            'Healthy topics': share(healthy, topics.length),
            'Brokers up': share(up, brokers.length),
            Rate: <Amount of={totalOf(topics.map(({ rate }) => rate))} format={formatRate} />,
            Size: <Amount of={totalOf(topics.map(({ sizeBytes }) => sizeBytes))} format={formatBytes} />,
          }}
        />
        <RateChart topicId={ALL_TOPICS} />
      </section>
      <section class="card">
        <Table
          label="Topics"
          addressed
          columns={COLUMNS}
          items={topics.filter(({ topic, health }) => matchesFilter(here.filter, topic, health))}
          keyOf={({ topic }) => topic}
          empty={
            topics.length > 0
              ? 'No topic matches the filter.'
              : 'A topic appears here as soon as it exists and you have a right on it.'
          }
        />
        {topics.some(({ topic }) => !may(caller, 'admin', topic)) && (
          <p class="note">Refused writes, damage and long transactions show only where you have the admin right.</p>
        )}
      </section>
    </>
  );
}
