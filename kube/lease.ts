/** Leader election. It only saves work: every write is conditional, so two operators at once do no harm. */
import { V1MicroTime } from '@kubernetes/client-node';
import type { V1Lease } from '@kubernetes/client-node';
import { sleep, within } from '../util/clock.ts';
import type { Clock } from '../util/clock.ts';
import { statusOf } from './api.ts';
import type { KubeClient } from './client.ts';

const DURATION_SECONDS = 15;
/** The holder gives up well before another may take over. */
const RENEW_DEADLINE_MS = 10_000;
const RETRY_MS = 2_000;
/** By the holder's clock, so it counts only at first sight: a wrong clock then costs one needless change of holder. */
const ABANDONED_MS = 30_000;

export interface LeaseOptions {
  /** Of the Lease's namespace. */
  readonly kube: KubeClient;
  readonly clock: Clock;
  readonly name: string;
  readonly identity: string;
  readonly failed: (error: unknown) => void;
}

export class Lease {
  readonly #options: LeaseOptions;
  /** Expiry is judged by how long we have seen one version, since the holder's clock may differ from ours. */
  #seen: { version: string | undefined; at: number } | undefined;

  constructor(options: LeaseOptions) {
    this.#options = options;
  }

  /** Resolves once we hold it, or the signal has aborted. */
  async acquire(signal: AbortSignal): Promise<void> {
    while (!signal.aborted && !(await this.#attempt())) await this.#pause(signal);
  }

  /** Renews it. Resolves once it is lost, or the signal has aborted. */
  async hold(signal: AbortSignal): Promise<void> {
    const { clock } = this.#options;
    for (let renewedAt = clock.elapsed(); !signal.aborted && clock.elapsed() - renewedAt < RENEW_DEADLINE_MS;) {
      await this.#pause(signal);
      const startedAt = clock.elapsed();
      const renewed = signal.aborted ? undefined : await this.#attempt();
      if (renewed === false) return;
      if (renewed) renewedAt = startedAt;
    }
  }

  /** Lets a successor start at once. */
  async release(): Promise<void> {
    const { kube, clock, name, identity, failed } = this.#options;
    const release = async (): Promise<void> => {
      const lease = await kube.get('Lease', name);
      if (lease.spec?.holderIdentity !== identity) return;
      await kube.update('Lease', name, { ...lease, spec: {} });
    };
    await within(clock, RETRY_MS, release()).catch(failed);
  }

  #pause(signal: AbortSignal): Promise<void> {
    return sleep(this.#options.clock, RETRY_MS, signal).catch(() => {});
  }

  /** Whether we hold it, or `undefined` if the API did not say. */
  async #attempt(): Promise<boolean | undefined> {
    try {
      return await within(this.#options.clock, RETRY_MS * 2, this.#claim());
    } catch (error) {
      if (statusOf(error) !== 409) this.#options.failed(error);
      return undefined;
    }
  }

  async #claim(): Promise<boolean> {
    const { kube, clock, name, identity } = this.#options;
    const lease = await kube.find('Lease', name);
    const version = lease?.metadata?.resourceVersion;
    // The pod that replaces a dead node's operator starts long after the last renewal, and need not wait again.
    const abandoned = !this.#seen && clock.now() - new Date(lease?.spec?.renewTime ?? NaN).getTime() > ABANDONED_MS;
    if (!this.#seen || this.#seen.version !== version) this.#seen = { version, at: clock.elapsed() };
    const holder = lease?.spec?.holderIdentity;
    const expired = abandoned || clock.elapsed() - this.#seen.at >= DURATION_SECONDS * 1000;
    if (holder && holder !== identity && !expired) return false;

    const renewTime = new V1MicroTime(clock.now());
    const spec = { holderIdentity: identity, leaseDurationSeconds: DURATION_SECONDS, renewTime };
    const body: V1Lease = { metadata: lease?.metadata ?? { name }, spec };
    await (lease ? kube.update('Lease', name, body) : kube.create('Lease', body));
    return true;
  }
}
