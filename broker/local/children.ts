import { fork } from 'node:child_process';
import type { ChildProcess } from 'node:child_process';
import { extname } from 'node:path';
import { ARENAS_ENV, YOUNG_HEAP_FLAG } from '../../crds/sizing.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { toRefusal } from '../../protocol/messages/topics.ts';
import type { ChangeRefusal, TopicChange } from '../../protocol/messages/topics.ts';
import { backoffMs } from '../../util/backoff.ts';
import { deferred } from '../../util/deferred.ts';
import type { Deferred } from '../../util/deferred.ts';
import type { Addresses } from '../assemble.ts';
import { BROKER_THREADS } from '../system/thread-pool.ts';
import type { BrokerConfig, Supervisor } from './broker.ts';

export type FromChild =
  | ({ type: 'listening' } & Addresses)
  | { type: 'waiting'; why: string }
  | { type: 'ready' }
  | { type: 'change'; id: number; change: TopicChange }
  | { type: 'failed'; message: string };

export type ToChild =
  /** Under the name that release 0.1.0 reads, since the tests of a roll start its brokers as children. */
  { members: Addresses[] } | { id: number; refusal: ChangeRefusal | undefined };

export interface BrokerEvents {
  /** Also called after each restart. */
  started(broker: Addresses & { broker: number; pid: number }): void;
  note(text: string): void;
}

export interface LocalBrokers {
  /** Resolves with true once records can be written, or with false if stopped first. */
  readonly ready: Promise<boolean>;
  stop(): Promise<void>;
}

const ENTRY = new URL(`./child${extname(import.meta.url)}`, import.meta.url);
const FIRST_RESTART_MS = 250;
const LONGEST_RESTART_MS = 5000;
/** A broker that has not stopped by then is frozen or stuck on its disk. Killing it loses nothing. */
const STOP_MS = 20_000;

interface Slot {
  config: BrokerConfig;
  child?: ChildProcess | undefined;
  addresses?: Addresses;
  ready: boolean;
  /** Since it was last ready. */
  restarts: number;
  restart?: NodeJS.Timeout;
}

/** Keeps one process running for each broker of a local set. */
export class Children implements LocalBrokers {
  readonly #slots: Slot[];
  readonly #events: BrokerEvents;
  readonly #changeTopic: Supervisor['changeTopic'];
  /** Until all have been ready. */
  #settle: Deferred<boolean> | undefined = deferred();
  readonly ready = this.#settle!.promise;
  #stopping: Promise<void> | undefined;

  constructor(configs: readonly BrokerConfig[], events: BrokerEvents, changeTopic: Supervisor['changeTopic']) {
    this.#events = events;
    this.#changeTopic = changeTopic;
    this.#slots = configs.map((config) => ({ config, ready: false, restarts: 0 }));
    for (const slot of this.#slots) this.#start(slot);
  }

  stop(): Promise<void> {
    this.#settle?.resolve(false);
    return (this.#stopping ??= Promise.all(this.#slots.map(stopChild)).then(() => {}));
  }

  #start(slot: Slot): void {
    const child = fork(ENTRY, [JSON.stringify(slot.config)], {
      execArgv: [YOUNG_HEAP_FLAG, ...process.execArgv],
      env: { UV_THREADPOOL_SIZE: String(BROKER_THREADS), ...ARENAS_ENV, ...process.env },
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    slot.child = child;
    let failure: string | undefined;
    child.on('error', (error) => (failure ??= messageOf(error)));
    child.on('message', (message: FromChild) => {
      if (message.type === 'failed') failure = message.message;
      else if (message.type === 'change') void this.#change(child, message.id, message.change);
      else this.#heard(slot, child.pid!, message);
    });
    child.on('close', (code, signal) => {
      slot.child = undefined;
      if (this.#stopping) return;
      const { broker } = slot.config;
      const how = signal ? `was ended by ${signal}` : `exited with code ${code}`;
      // What keeps a broker from starting at all, such as a port in use, is not mended by trying again.
      if (this.#settle && (failure !== undefined || slot.addresses === undefined)) {
        return this.#settle.reject(
          new LogtopicError('INVALID_CONFIG', `Broker ${broker} cannot start. ${failure ?? `It ${how}.`}`),
        );
      }
      this.#events.note(`broker ${broker} ${how}; starting it again.${failure === undefined ? '' : ` ${failure}`}`);
      slot.ready = false;
      slot.restart = setTimeout(
        () => this.#start(slot),
        backoffMs(slot.restarts++, FIRST_RESTART_MS, LONGEST_RESTART_MS),
      );
    });
  }

  async #change(child: ChildProcess, id: number, change: TopicChange): Promise<void> {
    const refusal = await this.#changeTopic(change).then(() => undefined, toRefusal);
    child.send({ id, refusal } satisfies ToChild, () => {});
  }

  #heard(slot: Slot, pid: number, message: Exclude<FromChild, { type: 'failed' | 'change' }>): void {
    const { broker } = slot.config;
    if (message.type === 'waiting') return this.#events.note(`broker ${broker} is not ready yet: ${message.why}`);
    if (message.type === 'ready') {
      slot.ready = true;
      slot.restarts = 0;
      if (!this.#slots.every(({ ready }) => ready)) return;
      this.#settle?.resolve(true);
      this.#settle = undefined;
      return;
    }
    const { url, metricsUrl, kafkaPort } = message;
    slot.addresses = { url, metricsUrl, kafkaPort };
    // Peers and clients know it by these ports now, even if they were chosen freely.
    slot.config = {
      ...slot.config,
      port: Number(new URL(url).port || 80),
      metricsPort: Number(new URL(metricsUrl).port || 80),
      kafkaPort,
    };
    this.#events.started({ broker, pid, ...slot.addresses });
    const peers = this.#slots.flatMap((each) => each.addresses ?? []);
    if (peers.length < this.#slots.length) return;
    for (const { child } of this.#slots) child?.send({ members: peers } satisfies ToChild, () => {});
  }
}

async function stopChild({ child, restart }: Slot): Promise<void> {
  clearTimeout(restart);
  if (!child) return;
  const closed = new Promise((resolve) => child.once('close', resolve));
  const timer = setTimeout(() => child.kill('SIGKILL'), STOP_MS);
  child.kill('SIGTERM');
  child.kill('SIGCONT');
  await closed;
  clearTimeout(timer);
}
