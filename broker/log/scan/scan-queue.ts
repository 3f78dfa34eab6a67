/** Whom a scan is for. The scans of one object share one turn in the rotation. */
export interface ScanClient {
  /** Counts work against its quota. */
  charge?(bytes: number): void;
  /** How long it will take to pay for the work that it was charged. Until then it gets no more. */
  readonly chargeWaitMs?: number;
}

/** Waiting jobs. Clients take turns, and each client's jobs keep their order. */
export class ScanQueue<Job extends { readonly client: ScanClient }> {
  readonly #jobs = new Map<ScanClient, Set<Job>>();

  get empty(): boolean {
    return this.#jobs.size === 0;
  }

  add(job: Job): void {
    if (!this.#jobs.get(job.client)?.add(job)) this.#jobs.set(job.client, new Set([job]));
  }

  /** Says whether it was waiting. */
  remove(job: Job): boolean {
    const jobs = this.#jobs.get(job.client);
    if (!jobs?.delete(job)) return false;
    if (jobs.size === 0) this.#jobs.delete(job.client);
    return true;
  }

  /** The next job of a client that owes nothing. */
  take(): Job | undefined {
    for (const [client, jobs] of this.#jobs) {
      if (client.chargeWaitMs) continue;
      const [job] = jobs;
      jobs.delete(job!);
      this.#jobs.delete(client);
      if (jobs.size > 0) this.#jobs.set(client, jobs);
      return job;
    }
    return undefined;
  }

  takeAll(): Job[] {
    const all = [...this.#jobs.values()].flatMap((jobs) => [...jobs]);
    this.#jobs.clear();
    return all;
  }
}
