import type { Cluster } from '../../client/cluster.ts';
import type { ConsumedBatch } from '../../client/consumed-batch.ts';
import { Consumer } from '../../client/consumer.ts';
import { recordToJson } from '../../protocol/record-json.ts';
import { textFrames } from './outgoing-frames.ts';

/** There may be thousands of readers, and the log is next door, so each reads little ahead. */
export const READ_AHEAD = { prefetchBytes: 1024 * 1024, fetchBytes: 256 * 1024 };
/** Beyond this, a batch needs each reader's own back-pressure. */
const MAX_SHARED_CHARACTERS = 128 * 1024;
/** Well below that, so that a busy topic's readers do not keep joining and leaving. */
const JOIN_AFTER_BYTES = 16 * 1024;

/** A JSON reader of one partition, while a tail reads for it. */
export interface Follower {
  /** False if it has no room for the frames. */
  take(frames: Uint8Array): boolean;
  /** It must go on by itself, from this offset. */
  dropped(offset: number): void;
}

/**
 * Readers that have caught up with a partition share one fetch and one encoding. All that is out of the ordinary (a
 * slow peer, a large batch, any error) is left to each reader's own consumer. One of these serves one token only.
 */
export class SharedTails {
  readonly #cluster: Cluster;
  readonly #mayShare: () => boolean;
  readonly #tails = new Map<string, Tail>();

  constructor(cluster: Cluster, mayShare: () => boolean) {
    this.#cluster = cluster;
    this.#mayShare = mayShare;
  }

  /** For a reader that has sent all of this batch. If it may join, the result drops it again. */
  join(batch: ConsumedBatch, follower: Follower): (() => void) | undefined {
    const { topic, topicId, partition, nextOffset } = batch;
    if (nextOffset < batch.endOffset || batch.bytes.length > JOIN_AFTER_BYTES || !this.#mayShare()) return undefined;
    const key = `${partition} ${topicId}`;
    let tail = this.#tails.get(key);
    if (!tail) {
      const options = { topic, topicId, partitions: [partition], from: nextOffset, ...READ_AHEAD };
      tail = new Tail(new Consumer(this.#cluster, options), nextOffset, this.#mayShare, () => this.#tails.delete(key));
      this.#tails.set(key, tail);
    }
    return tail.add(follower, nextOffset);
  }
}

/** It ends with its last follower. */
class Tail {
  readonly #consumer: Consumer;
  readonly #mayShare: () => boolean;
  readonly #onEnded: () => void;
  /** With the offset that each needs next, which is never before the tail's own. */
  readonly #followers = new Map<Follower, number>();
  #offset: number;

  constructor(consumer: Consumer, offset: number, mayShare: () => boolean, onEnded: () => void) {
    this.#consumer = consumer;
    this.#offset = offset;
    this.#mayShare = mayShare;
    this.#onEnded = onEnded;
    void this.#read();
  }

  add(follower: Follower, offset: number): (() => void) | undefined {
    if (offset < this.#offset) return undefined;
    this.#followers.set(follower, offset);
    return () => this.#drop(follower);
  }

  async #read(): Promise<void> {
    try {
      for await (const batch of this.#consumer) {
        const frames = this.#mayShare() ? framesOf(batch) : undefined;
        if (!frames) break;
        this.#deliver(batch, frames);
      }
    } catch {
      // Each reader meets the error again, and tells its own peer.
    }
    for (const follower of this.#followers.keys()) this.#drop(follower);
  }

  #deliver({ firstOffset, nextOffset }: ConsumedBatch, frames: Uint8Array): void {
    this.#offset = nextOffset;
    for (const [follower, offset] of this.#followers) {
      if (offset >= nextOffset) continue;
      if (offset > firstOffset || !follower.take(frames)) this.#drop(follower);
      else this.#followers.set(follower, nextOffset);
    }
  }

  #drop(follower: Follower): void {
    const offset = this.#followers.get(follower);
    if (offset === undefined) return;
    this.#followers.delete(follower);
    follower.dropped(offset);
    if (this.#followers.size > 0) return;
    this.#consumer.close();
    this.#onEnded();
  }
}

function framesOf({ records, partition }: ConsumedBatch): Uint8Array | undefined {
  const texts: string[] = [];
  let size = 0;
  for (const record of records) {
    const text = JSON.stringify(recordToJson(record, partition));
    if ((size += text.length) > MAX_SHARED_CHARACTERS) return undefined;
    texts.push(text);
  }
  return textFrames(texts);
}
