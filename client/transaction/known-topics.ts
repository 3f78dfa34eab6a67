import { abortable } from '../../util/abort.ts';
import { BoundedMap } from '../../util/bounded-map.ts';
import type { Cluster, LookUpOptions } from '../cluster/cluster.ts';
import type { TopicView } from '../cluster/topic-view.ts';

const MOST_TOPICS = 1_000;

/** Spares each transaction a look-up of the topics that the last one used. */
export class KnownTopics {
  readonly #cluster: Cluster;
  readonly #views = new BoundedMap<string, Promise<TopicView>>(MOST_TOPICS);

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /** Callers share one look-up, which goes on if one of them gives up. */
  readonly lookUp = async (
    topic: string,
    { create = false, signal, timeoutMs }: LookUpOptions = {},
  ): Promise<TopicView> => {
    let asking = this.#views.get(topic);
    if (!asking) {
      this.#views.set(topic, (asking = this.#cluster.topic(topic, { create, timeoutMs })));
      asking.catch(() => this.forget(topic));
    }
    const view = await abortable(asking, signal);
    if (!view.replaced) return view;
    if (this.#views.get(topic) === asking) this.forget(topic);
    return this.lookUp(topic, { create, signal, timeoutMs });
  };

  forget(topic: string): void {
    this.#views.delete(topic);
  }
}
