import type { Values } from '../records.ts';

export const PARTITIONS = 3;

export type Durability = 'replicated' | 'fsync';

/** What every system's producer is given. */
export interface Work {
  readonly values: Values;
  readonly seconds: number;
  readonly batchBytes: number;
  readonly lingerMs: number;
}

/** Records that were counted, in so many seconds. */
export interface Timed {
  readonly count: number;
  readonly seconds: number;
}

export const rateOf = ({ count, seconds }: Timed): number => count / seconds;

/** A new topic, with a replica on every broker. Record i goes to partition i modulo their number. */
export interface Topic {
  readonly name: string;
  /** Writes as fast as it can, and waits for every acknowledgement. An untimed record opens each partition first. */
  produce(work: Work): Promise<Timed>;
  /** Decodes and checks all that `produce` wrote, over and over until half of its time has passed. */
  consume(work: Work): Promise<Timed>;
}

/** What Kafka and logtopic are also compared on. */
export interface LogTopic extends Topic {
  /** Each producer has its own connections, and one record in flight. All are read back. */
  crowd(work: Work, producers: number): Promise<Timed>;
  /** Writes at `rate` while it reads. Milliseconds, from when each record was due, leaving out the first fifth. */
  latency(work: Work, rate: number): Promise<Record<'p50' | 'p99', number>>;
}

export interface Cluster<T extends Topic = LogTopic> {
  readonly version: string;
  pids(): number[];
  /** Its data is deleted when the scope ends. */
  topic(durability: Durability): Promise<T>;
}

export interface KafkaProtocolCluster extends Cluster {
  readonly bootstrap: string;
}
