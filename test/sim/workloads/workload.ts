import type { Cluster } from '../cluster.ts';

/** Applications that use a cluster while it is being broken. They report a broken promise with `cluster.fail`. */
export interface Workload {
  /** The faults are over: wind down, and check. It runs outside the clock, so it waits with `cluster.until`. */
  finish(): Promise<void>;
}

/** Starts on a settled cluster that has the topic `orders` and, if asked for, the offsets topic. */
export type StartWorkload = (cluster: Cluster) => Workload;
