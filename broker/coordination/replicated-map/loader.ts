import { hasCode, LogtopicError, messageOf } from '../../../protocol/errors.ts';
import { sleep } from '../../../util/clock.ts';
import type { Cancellation, Leadership, Partitions } from '../../partition/leadership.ts';
import { ReplicatedMap } from './replicated-map.ts';
import type { MapOptions, Schema } from './replicated-map.ts';

const RELOAD_MS = 1_000;

export interface LoaderOptions<S extends Schema, T> extends Omit<MapOptions, 'leadership' | 'ended'> {
  readonly partitions: Pick<Partitions, 'leadership' | 'onEstablished'>;
  /** Its one partition holds the map. */
  readonly topic: string;
  /** Makes what serves from the map until it has ended. */
  readonly build: (map: ReplicatedMap<S>, startedAt: number) => T;
}

interface Load<T> {
  readonly leadership: Leadership;
  readonly end: AbortController;
  built?: T;
  /** Why the last attempt failed. */
  failure?: unknown;
}

/** Loads a map, and builds a coordinator on it, whenever this broker becomes the leader of its partition. */
export class MapLoader<S extends Schema, T> {
  readonly #options: LoaderOptions<S, T>;
  #load: Load<T> | undefined;
  #stopped = false;

  constructor(options: LoaderOptions<S, T>) {
    this.#options = options;
    options.partitions.onEstablished((topic, partition, leadership) => {
      if (topic === options.topic && partition === 0) this.#begin(leadership);
    });
  }

  get current(): T | undefined {
    return this.#load?.end.signal.aborted ? undefined : this.#load?.built;
  }

  /** Gives `current`, or throws why there is none. */
  require({ cancelled }: Cancellation): T {
    if (this.#stopped) throw new LogtopicError('SHUTTING_DOWN', 'This broker is stopping; another will coordinate.');
    if (cancelled) throw new LogtopicError('CLOSED', 'The request was cancelled.');
    if (this.current) return this.current;
    const leadership = this.#leadership();
    if (leadership.established) this.#begin(leadership);
    const failure = this.#load?.leadership === leadership ? this.#load.failure : undefined;
    const { contents } = this.#options;
    const why =
      failure === undefined ? `is loading ${contents}.` : `cannot load ${contents} yet. ${messageOf(failure)}`;
    throw new LogtopicError('LEADER_NOT_READY', `The coordinator ${why}`);
  }

  stop(): void {
    this.#stopped = true;
    this.#load?.end.abort();
  }

  #leadership(): Leadership {
    const { partitions, topic } = this.#options;
    try {
      return partitions.leadership({ topic, partition: 0 });
    } catch (cause) {
      // Every broker set has the topic, so a broker that lacks it has merely not heard yet.
      if (!hasCode(cause, 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION')) throw cause;
      throw new LogtopicError('NOT_LEADER', `This broker does not know of ${topic} yet.`, { cause });
    }
  }

  #begin(leadership: Leadership): void {
    if (this.#stopped || leadership.ended.aborted || this.#load?.leadership === leadership) return;
    this.#load?.end.abort();
    const end = new AbortController();
    leadership.ended.addEventListener('abort', () => end.abort());
    void this.#run((this.#load = { leadership, end }));
  }

  async #run(load: Load<T>): Promise<void> {
    const { system, contents, build } = this.#options;
    const { leadership } = load;
    const ended = load.end.signal;
    while (!ended.aborted) {
      try {
        const startedAt = system.clock.elapsed();
        const map = await ReplicatedMap.open<S>({ ...this.#options, leadership, ended });
        if (!ended.aborted) load.built = build(map, startedAt);
        return;
      } catch (error) {
        if (ended.aborted) return;
        if (messageOf(error) !== messageOf(load.failure)) {
          system.logger.warn(
            { epoch: leadership.epoch, error: messageOf(error) },
            `cannot load ${contents}; trying again`,
          );
        }
        load.failure = error;
        await sleep(system.clock, RELOAD_MS, ended).catch(() => undefined);
      }
    }
  }
}
