import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { summarize } from '../../../client/topics.ts';
import type { TopicSummary } from '../../../client/topics.ts';
import { may } from '../../session/rights.ts';
import type { TopicStatus } from '../../status/status.ts';
import { usePoll, useSession } from '../../widgets/hooks.ts';
import { Problem } from '../../widgets/messages.tsx';
import { Table } from '../../widgets/table.tsx';
import type { Column } from '../../widgets/table.tsx';
import { Archive } from './archive.tsx';
import { AlterTopic, DeleteTopic, TrimTopic } from './changes.tsx';

const TIMEOUT_MS = 5_000;

export function Settings({ topic }: { topic: TopicStatus }): VNode {
  const { connection, status } = useSession();
  const { value, problem } = usePoll(async (signal) => {
    const wait = { signal, timeoutMs: TIMEOUT_MS };
    const { reply } = await connection.cluster.callAny('listTopics', { topics: [topic.topic] }, wait);
    return reply.topics.map(summarize)[0];
  }, []);
  // A form that is being filled in must outlast a lost answer.
  const last = useRef(value);
  const summary = (last.current = value ?? last.current);
  const mayManage = may(status.caller, 'manage', topic.topic);
  return (
    <>
      <section class="card">
        <Problem text={problem} />
        {value && <InForce of={value} />}
        {summary?.created === false && (
          <p class="note">This topic is declared, so it changes only through its LogTopic.</p>
        )}
        {summary?.created && !mayManage && <p class="note">Changing it needs the manage right.</p>}
      </section>
      <Archive topic={topic} />
      {summary?.created && mayManage && (
        <>
          <AlterTopic summary={summary} />
          <div class="pair">
            <TrimTopic topic={topic} />
            <DeleteTopic topic={topic} />
          </div>
        </>
      )}
    </>
  );
}

function InForce({ of: { topicId, partitions, replicas, settings, stated } }: { of: TopicSummary }): VNode {
  const columns: Column<[string, string | number | undefined]>[] = [
    { name: 'Setting', cell: ([path]) => <span class="name">{path}</span> },
    {
      name: 'In force',
      cell: ([path, value]) => (
        <>
          <span class="name">{value}</span>{' '}
          {path in settings && !stated.includes(path) && <span class="tag">default</span>}
        </>
      ),
    },
  ];
  const items = Object.entries({ partitions, replicas, ...settings, id: topicId });
  return <Table label="Settings" columns={columns} items={items} keyOf={([path]) => path} />;
}
