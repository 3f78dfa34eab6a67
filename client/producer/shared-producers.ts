import { hasCode } from '../../protocol/errors.ts';
import { ConsumedRecord } from '../consumer/consumed-batch.ts';
import type { SendOptions } from './options.ts';
import type { Acknowledgement } from './outgoing-batch.ts';
import { isIdle } from './producer.ts';
import type { Producer } from './producer.ts';
import type { Producible } from './record.ts';

const MOST_IDLE = 1_000;

/** The producers behind `client.send`: one for each topic, with default options. */
export class SharedProducers {
  readonly #make: (topic: string) => Producer;
  /** The most recently used comes last. */
  readonly #byTopic = new Map<string, Producer>();

  constructor(make: (topic: string) => Producer) {
    this.#make = make;
  }

  async send(topic: string, record: Producible, options: SendOptions | undefined): Promise<Acknowledgement> {
    const producer = this.#byTopic.get(topic) ?? this.#make(topic);
    this.#byTopic.delete(topic);
    this.#forgetIdle();
    this.#byTopic.set(topic, producer);
    try {
      return await producer.send(record instanceof ConsumedRecord ? record.forward() : record, options);
    } catch (error) {
      // That producer is tied to a topic that is gone. The next call finds whichever has the name now.
      const stale = hasCode(error, 'TOPIC_REPLACED', 'UNKNOWN_TOPIC') && this.#byTopic.get(topic) === producer;
      if (stale) this.#byTopic.delete(topic);
      if (stale) producer.close().catch(() => {});
      throw error;
    }
  }

  /** One that is busy stays, or its successor's records could overtake its own. */
  #forgetIdle(): void {
    if (this.#byTopic.size < MOST_IDLE) return;
    for (const [topic, producer] of this.#byTopic) {
      if (isIdle(producer)) return void this.#byTopic.delete(topic);
    }
  }
}
