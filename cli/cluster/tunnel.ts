import type { V1Pod } from '@kubernetes/client-node';
import { WIRE_PORT } from '../../crds/names.ts';
import { statusOf } from '../../kube/api.ts';
import { ofSet } from '../../kube/client.ts';
import { isReady, isTerminating, nameOf } from '../../kube/fields.ts';
import { brokersName } from '../../operator/names.ts';
import { isRunning } from '../../operator/plan/brokers.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { Link, Transport } from '../../protocol/transport.ts';
import { forward } from '../../kube/port-forward.ts';
import type { Namespace } from './namespace.ts';

/**
 * Reaches a broker set's addresses from outside its cluster. Each connection gets a port-forward of its own, straight
 * to the pod that its address names, so losing a pod is to the client what it is inside the cluster.
 */
export class Tunnel implements Transport {
  readonly #kube: Namespace;
  readonly #set: string;
  readonly #inner: Transport;
  readonly #pods: PodChooser;

  /** `inner` connects to the near end of each forward. */
  constructor(kube: Namespace, set: string, inner: Transport) {
    this.#kube = kube;
    this.#set = set;
    this.#inner = inner;
    this.#pods = new PodChooser(kube, set);
  }

  async connect(...[address, events, signal, ...rest]: Parameters<Transport['connect']>): Promise<Link> {
    const url = new URL(address);
    const [first = '', second] = url.hostname.split('.');
    const namesPod = second === brokersName(this.#set) && first.startsWith(`${this.#set}-`);
    const pod = namesPod ? first : await this.#pods.any();
    this.#pods.trying(pod);
    const near = await forward(this.#kube, pod, WIRE_PORT, signal);
    url.host = `127.0.0.1:${near.port}`;
    const explain = (error: LogtopicError): LogtopicError => {
      const failure = near.failure();
      const message = failure
        ? `Cannot reach pod ${pod}: ${failure}.`
        : error.message.replaceAll(url.origin, `pod ${pod}`);
      return new LogtopicError(error.code, message, { ...error, cause: error });
    };
    try {
      const told = { ...events, closed: (error: LogtopicError) => events.closed(explain(error)) };
      const link = await this.#inner.connect(url.href, told, signal, ...rest);
      this.#pods.worked(pod);
      return link;
    } catch (error) {
      near.close();
      throw error instanceof LogtopicError && !signal.aborted ? explain(error) : error;
    }
  }
}

/** Picks a pod of the set: one that is ready, and has not lately failed. */
export class PodChooser {
  readonly #kube: Namespace;
  readonly #set: string;
  /** By pod: the number of the last attempt that failed. */
  readonly #failedAt = new Map<string, number>();
  #attempts = 0;

  constructor(kube: Namespace, set: string) {
    this.#kube = kube;
    this.#set = set;
  }

  /** It counts as failed until it has worked, so that a pod that hangs is passed over meanwhile. */
  trying(pod: string): void {
    this.#failedAt.set(pod, ++this.#attempts);
  }

  worked(pod: string): void {
    this.#failedAt.delete(pod);
  }

  async any(): Promise<string> {
    const pods = await this.#kube.list('Pod', ofSet(this.#set)).catch((cause: unknown) => {
      const refused = [401, 403].includes(statusOf(cause) ?? 0);
      throw new LogtopicError(refused ? 'FORBIDDEN' : 'CONNECTION_LOST', messageOf(cause), { cause });
    });
    const rank = (pod: V1Pod): number =>
      2 * (this.#failedAt.get(nameOf(pod)) ?? 0) + Number(isTerminating(pod) || !isReady(pod));
    const [best] = pods.filter(isRunning).sort((a, b) => rank(a) - rank(b));
    if (best) return nameOf(best);
    throw new LogtopicError('CONNECTION_REFUSED', `No broker of ${this.#set} is running.`);
  }
}
