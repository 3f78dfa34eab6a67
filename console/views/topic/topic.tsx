import type { VNode } from 'preact';
import { hrefOf } from '../../address.ts';
import type { Address } from '../../address.ts';
import { formatBytes, formatRate } from '../../format.ts';
import { may } from '../../session/rights.ts';
import type { TopicStatus } from '../../status/status.ts';
import { RateChart } from '../../widgets/chart.tsx';
import { Amount, Figures, HealthBadge, LagAmount, Name } from '../../widgets/figures.tsx';
import { useSession } from '../../widgets/hooks.ts';
import { TopicGroups } from '../groups.tsx';
import { Records } from '../records/records.tsx';
import { Search } from '../records/search.tsx';
import { NewRecord, SendForm } from '../records/send-form.tsx';
import { Partitions } from './partitions.tsx';
import { Settings } from './settings.tsx';

const TABS = { records: 'Records', search: 'Search', partitions: 'Partitions', groups: 'Groups', settings: 'Settings' };
type Tab = keyof typeof TABS;

export function Topic({ name, here }: { name: string; here: Address }): VNode {
  const topic = useSession().status.topics.find((each) => each.topic === name);
  const tab = Object.hasOwn(TABS, here.tab ?? '') ? (here.tab as Tab) : 'records';
  return (
    <>
      <div class="title">
        <h1>
          <Name text={name} />
        </h1>
        {topic && tab === 'records' && <NewRecord topic={name} />}
      </div>
      {topic ? (
        // A topic that is made again under its name shares nothing with the old one.
        <div key={topic.topicId}>
          <Summary topic={topic} />
          <nav class="tabs" aria-label="Topic">
            {Object.entries(TABS).map(([each, label]) => (
              <a
                href={hrefOf({ topic: name, tab: each === 'records' ? '' : each })}
                aria-current={each === tab && 'page'}
              >
                {label}
              </a>
            ))}
          </nav>
          <Content topic={topic} tab={tab} here={here} />
        </div>
      ) : (
        <p class="card note">No topic of this name is known, or you have no right on it. It shows here once it is.</p>
      )}
    </>
  );
}

function Summary({ topic: { topicId, health, rate, sizeBytes, lag } }: { topic: TopicStatus }): VNode {
  return (
    <section class="card summary">
      <Figures
        of={{
          Health: <HealthBadge health={health} />,
          'Worst lag': <LagAmount lag={lag} />,
          Rate: <Amount of={rate} format={formatRate} />,
          Size: <Amount of={sizeBytes} format={formatBytes} />,
        }}
      />
      <RateChart topicId={topicId} />
    </section>
  );
}

function Content({ topic, tab, here }: { topic: TopicStatus; tab: Tab; here: Address }): VNode {
  const mayRead = may(useSession().status.caller, 'consume', topic.topic);
  const refusal = <p class="card note">Reading records needs the consume right on this topic.</p>;
  switch (tab) {
    case 'records':
      return (
        <>
          <SendForm topic={topic} />
          {mayRead ? <Records topic={topic} here={here} /> : refusal}
        </>
      );
    case 'search':
      return mayRead ? <Search topic={topic} here={here} /> : refusal;
    case 'partitions':
      return <Partitions topic={topic} />;
    case 'groups':
      return <TopicGroups topic={topic.topic} />;
    case 'settings':
      return <Settings topic={topic} />;
  }
}
