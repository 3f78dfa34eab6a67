import type { V1Lease } from '@kubernetes/client-node';
import { expect, test } from 'vitest';
import { refusal } from '../../kube/api.ts';
import { KubeClient } from '../../kube/client.ts';
import { Lease } from '../../kube/lease.ts';
import { SimClock } from '../sim/fakes/clock.ts';

test('a holder of the lease that is cut off gives up before another takes over, and a release hands over at once', async () => {
  const clock = new SimClock();
  const cut = new Set<string>();
  let stored: V1Lease | undefined;
  const refuse = (code: number) => Promise.reject(refusal('a call', code, 'refused'));
  const write = ({ body }: { body: V1Lease }) => {
    if (body.metadata?.resourceVersion !== stored?.metadata?.resourceVersion) return refuse(409);
    return Promise.resolve(
      (stored = { ...body, metadata: { resourceVersion: `${stored?.metadata?.resourceVersion}.` } }),
    );
  };
  const candidate = (identity: string) => {
    const read = () =>
      cut.has(identity) ? new Promise<never>(() => {}) : stored ? Promise.resolve(stored) : refuse(404);
    const call = (method: string, _path: string, options: { body: V1Lease }) =>
      method === 'GET' ? read() : write(options);
    return new Lease({ kube: new KubeClient({ call } as never, 'ops'), clock, name: 'lease', identity, failed() {} });
  };
  const { signal } = new AbortController();
  const [first, second] = [candidate('first'), candidate('second')];
  const events: string[] = [];
  await clock.run(first.acquire(signal));
  void first.hold(signal).then(() => events.push('lost'));
  const takenOver = second.acquire(signal).then(() => events.push('taken'));
  await clock.advance(60_000);
  expect(events).toEqual([]);
  cut.add('first');
  await clock.run(takenOver);
  expect(events).toEqual(['lost', 'taken']);
  await clock.run(second.release());
  await clock.run(candidate('third').acquire(signal), 1);
  expect(stored?.spec?.holderIdentity).toBe('third');

  // The third dies, and the pod that replaces it does not wait for what has long expired.
  await clock.advance(45_000);
  await clock.run(candidate('fourth').acquire(signal), 1);
  expect(stored?.spec?.holderIdentity).toBe('fourth');
});
