/** Things that happen inside the broker and are worth counting. The metrics listener gives them their names. */
export interface Meter {
  produced(topic: string, records: number, bytes: number, seconds: number): void;
  refused(operation: string, code: string): void;
  synced(seconds: number): void;
  /** From giving a follower batches until it confirms them. */
  replicated(seconds: number): void;
  /** Finding a fetch's batches, once there are some. */
  located(seconds: number): void;
  compacted(topic: string, outcome: 'done' | 'failed', reclaimedBytes: number, seconds: number): void;
  expired(topic: string, bytes: number): void;
  scrubbed(bytes: number): void;
  storageFailed(topic: string): void;
  transactionEnded(outcome: 'committed' | 'aborted' | 'timed-out'): void;
  elected(topic: string, cause: 'failover' | 'hand-over' | 'survey' | 'recover'): void;
}

export type Route = 'wire' | 'pipe' | 'produce' | 'consume' | 'post' | 'kafka';
export type SendPath = 'sendfile' | 'copy';
export type SendSource = 'cache' | 'disk' | 'unknown';
export type DropReason = 'silent' | 'stalled' | 'backlog' | 'protocol' | 'storage' | 'memory';

/** What the listeners count. */
export interface NetMeter {
  /** Call the result when the connection ends. */
  connected(route: Route): () => void;
  dropped(reason: DropReason): void;
  /** The memory budget had no room for something of this use. */
  shortOfMemory(use: string): void;
  refused(operation: string, code: string): void;
  sent(path: SendPath, source: SendSource, bytes: number, seconds: number): void;
}
