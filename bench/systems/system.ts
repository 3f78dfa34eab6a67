import type { Values } from '../records.ts';

export const PARTITIONS = 3;
export const KEYS = 100_000;

export type Durability = 'replicated' | 'fsync';

/** What every system's producer is given. */
export interface Work {
  readonly values: Values;
  readonly seconds: number;
  /** Without it, every client has its default options. */
  readonly tuning?: Tuning;
  /** logtopic's producer gets one `send` call for each record, as the others always do, in place of an iterator. */
  readonly sendEach?: boolean;
}

/** For the producers. With it, the consumers too get the options that make them fastest. */
export interface Tuning {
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
  /** As `produce`, but one of `KEYS` keys picks each record's partition. It may be called again. */
  produceKeyed(work: Work): Promise<Timed>;
  /** Checks all that was written, in whatever order. */
  survey(work: Work): Promise<void>;
  /** Each producer has its own connections, and one record in flight. All are read back. */
  crowd(work: Work, producers: number): Promise<Timed>;
  /**
   * Each producer commits one transaction after another, of a record to each of two partitions. Counts the commits.
   * Only logtopic can wait `untilReadable`.
   */
  transact(work: Work, producers: number, untilReadable?: true): Promise<Timed>;
  /** Writes at `rate` while it reads. Milliseconds, from when each record was due, leaving out the first fifth. */
  latency(work: Work, rate: number): Promise<Record<'p50' | 'p99', number>>;
}

export interface Cluster<T extends Topic = LogTopic> {
  readonly version: string;
  pids(): number[];
  /** The CPU time that its JVMs, the client's too, have spent on compiling. */
  compilerSeconds?(): number;
  /** Its data is deleted when the scope ends. */
  topic(durability: Durability, partitions?: number): Promise<T>;
}

export interface KafkaProtocolCluster extends Cluster {
  readonly bootstrap: string;
}
