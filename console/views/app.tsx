import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import { address, hrefOf } from '../address.ts';
import type { Address } from '../address.ts';
import { formatTime } from '../format.ts';
import { session, signOut } from '../session/session.ts';
import type { OpenSession } from '../session/session.ts';
import { SessionContext, useCell } from '../widgets/hooks.ts';
import { Outcomes, Problem } from '../widgets/messages.tsx';
import { Brokers } from './brokers.tsx';
import { Group } from './group.tsx';
import { Groups } from './groups.tsx';
import { Overview } from './overview.tsx';
import { SignIn } from './sign-in.tsx';
import { CreateTopic } from './topic/create.tsx';
import { Topic } from './topic/topic.tsx';

const SECTIONS = { Topics: {}, Groups: { view: 'groups' }, Brokers: { view: 'brokers' } };

interface Route {
  readonly section: keyof typeof SECTIONS;
  readonly title: string;
  readonly view: VNode;
}

function routeOf(here: Address): Route {
  const { topic, group, view } = here;
  if (topic) return { section: 'Topics', title: topic, view: <Topic key={topic} name={topic} here={here} /> };
  if (group) return { section: 'Groups', title: group, view: <Group key={group} group={group} /> };
  if (view === 'groups') return { section: 'Groups', title: 'Groups', view: <Groups here={here} /> };
  if (view === 'brokers') return { section: 'Brokers', title: 'Brokers', view: <Brokers /> };
  if (view === 'create') return { section: 'Topics', title: 'New topic', view: <CreateTopic /> };
  return { section: 'Topics', title: 'Topics', view: <Overview here={here} /> };
}

export function App(): VNode {
  const [here, current] = [useCell(address), useCell(session)];
  const { section, title, view } = routeOf(here);
  const main = useRef<HTMLElement>(null);
  useEffect(() => {
    document.title = `${title} · logtopic`;
    // The link that had the focus is gone, so the keyboard starts at the top of the new view.
    if (current.phase === 'open') main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [section, title]);
  return (
    <>
      <header>
        <span class="brand">
          <img src="icon.svg" alt="" width="24" height="24" />
          logtopic
        </span>
        {current.phase === 'open' && <Navigation section={section} session={current} />}
      </header>
      <main ref={main} tabindex={-1}>
        {current.phase === 'connecting' && (
          <Problem text={current.problem && `${current.problem} The page keeps trying.`} />
        )}
        {current.phase === 'refused' && <SignIn {...current} />}
        {current.phase === 'open' && (
          <SessionContext.Provider value={current}>
            <Problem text={alarmOf(current)} />
            {view}
          </SessionContext.Provider>
        )}
      </main>
      <Outcomes />
    </>
  );
}

function Navigation({ section, session: { status } }: { section: string; session: OpenSession }): VNode {
  return (
    <>
      <nav class="tabs" aria-label="Sections">
        {Object.entries(SECTIONS).map(([name, to]) => (
          <a href={hrefOf(to)} aria-current={name === section && 'page'}>
            {name}
          </a>
        ))}
      </nav>
      {status.caller.identity !== null && (
        <span class="caller">
          <span id="identity" class="name">
            {status.caller.identity}
          </span>
          <button onClick={signOut}>Sign out</button>
        </span>
      )}
    </>
  );
}

function alarmOf({ status: { stale, brokers } }: OpenSession): string | undefined {
  if (stale)
    return `This page is stale: no broker has answered since ${formatTime(stale.since).slice(0, -4)}. ${stale.why}`;
  const down = brokers.filter(({ state }) => state === 'down').map(({ broker }) => broker);
  if (down.length === 0) return undefined;
  return down.length === 1 ? `Broker ${down[0]} is down.` : `Brokers ${down.join(', ')} are down.`;
}
