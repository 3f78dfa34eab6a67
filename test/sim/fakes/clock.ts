import type { Clock, Timer } from '../../../util/clock.ts';

class Event implements Timer {
  readonly at: number;
  readonly order: number;
  readonly owner: ProcessClock | undefined;
  callback: (() => void) | undefined;

  constructor(at: number, order: number, callback: () => void, owner: ProcessClock | undefined) {
    this.at = at;
    this.order = order;
    this.callback = callback;
    this.owner = owner;
  }

  cancel() {
    this.callback = undefined;
  }
}

const before = (a: Event, b: Event) => a.at < b.at || (a.at === b.at && a.order < b.order);
const resolved = Promise.resolve();
const HOUR_MS = 3_600_000;
/** Now and then the real event loop gets a turn, to report unhandled rejections and serve the test runner. */
const EVENTS_PER_TURN = 8192;
const MAX_EVENTS_PER_INSTANT = 1_000_000;

/**
 * Virtual time. Events run by time, then in the order they were made, and every promise that one event settles has run
 * before the next starts. Time moves only inside `run`, `runUntil` and `advance`, one at a time; a callback that throws
 * rejects that call.
 */
export class SimClock implements Clock {
  /** How many events have run. */
  events = 0;
  readonly #startMs: number;
  readonly #heap: Event[] = [];
  #elapsed = 0;
  #order = 0;
  #running = false;

  constructor(startMs = Date.UTC(2030, 0, 1)) {
    this.#startMs = startMs;
  }

  now() {
    return Math.floor(this.#startMs + this.#elapsed);
  }

  elapsed() {
    return this.#elapsed;
  }

  after(delayMs: number, callback: () => void, owner?: ProcessClock): Timer {
    const event = new Event(this.#elapsed + (delayMs > 0 ? delayMs : 0), this.#order++, callback, owner);
    const heap = this.#heap;
    let index = heap.length;
    for (let parent; index > 0 && before(event, heap[(parent = (index - 1) >> 1)]!); index = parent) {
      heap[index] = heap[parent]!;
    }
    heap[index] = event;
    return event;
  }

  /** One process's view of this clock. */
  process() {
    return new ProcessClock(this);
  }

  /** Runs until the promise settles, and gives its outcome. Throws if that takes longer than `limitMs`. */
  async run<T>(promise: Promise<T>, limitMs = HOUR_MS): Promise<T> {
    let settled = false;
    const settle = () => (settled = true);
    promise.then(settle, settle);
    if (await this.runUntil(() => settled, limitMs)) return promise;
    throw new Error(`The promise was still pending after ${limitMs} ms of virtual time.`);
  }

  /** Runs every event of the next `durationMs`. */
  async advance(durationMs: number) {
    await this.runUntil(() => false, durationMs);
  }

  /** Checks the condition between events. Gives false, with `limitMs` gone by, if it never held. */
  runUntil(condition: () => boolean, limitMs = HOUR_MS): Promise<boolean> {
    if (this.#running) throw new Error('The clock is already being run.');
    this.#running = true;
    const deadline = this.#elapsed + limitMs;
    let sameInstant = 0;
    return new Promise<boolean>((resolve, reject) => {
      // A tick queued from a microtask runs once no microtask is left, and costs far less than setImmediate.
      const tick = () => process.nextTick(step);
      const step = () => {
        try {
          if (condition()) return resolve(true);
          const was = this.#elapsed;
          if (!this.#fireNext(deadline)) {
            this.#elapsed = deadline;
            return resolve(false);
          }
          sameInstant = this.#elapsed === was ? sameInstant + 1 : 0;
          if (sameInstant > MAX_EVENTS_PER_INSTANT) throw new Error('Something spins without letting time pass.');
          if (++this.events % EVENTS_PER_TURN === 0) setImmediate(step);
          else void resolved.then(tick);
        } catch (error) {
          reject(error instanceof Error ? error : new Error(String(error)));
        }
      };
      void resolved.then(tick);
    }).finally(() => (this.#running = false));
  }

  #fireNext(deadline: number) {
    while (this.#heap.length > 0 && this.#heap[0]!.at <= deadline) {
      const event = this.#pop();
      if (!event.callback || event.owner?.withholds(event)) continue;
      this.#elapsed = event.at;
      event.callback();
      return true;
    }
    return false;
  }

  #pop() {
    const heap = this.#heap;
    const first = heap[0]!;
    const last = heap.pop()!;
    if (heap.length === 0) return first;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && before(heap[child + 1]!, heap[child]!)) child++;
      if (!before(heap[child]!, last)) break;
      heap[index] = heap[child]!;
      index = child;
    }
    heap[index] = last;
    return first;
  }
}

/** Deliver a process's disk and network events through its clock too, and they pause and die with it. */
export class ProcessClock implements Clock {
  /** Added to `now()`: change it to make the wall clock jump. */
  skewMs = 0;
  readonly #clock: SimClock;
  #state: 'running' | 'paused' | 'killed' = 'running';
  #held: Event[] = [];

  constructor(clock: SimClock) {
    this.#clock = clock;
  }

  get state() {
    return this.#state;
  }

  now() {
    return this.#clock.now() + this.skewMs;
  }

  elapsed() {
    return this.#clock.elapsed();
  }

  after(delayMs: number, callback: () => void): Timer {
    return this.#clock.after(delayMs, callback, this);
  }

  /** Like SIGSTOP: time goes on, and what falls due waits. */
  pause() {
    if (this.#state === 'running') this.#state = 'paused';
  }

  /** What fell due runs next, in its old order. */
  resume() {
    if (this.#state !== 'paused') return;
    this.#state = 'running';
    const release = () => {
      const event = this.#state === 'running' ? this.#held.shift() : undefined;
      event?.callback?.();
    };
    for (let left = this.#held.length; left > 0; left--) this.#clock.after(0, release);
  }

  /** No callback of this process runs again. */
  kill() {
    this.#state = 'killed';
    this.#held = [];
  }

  /** For `SimClock`: whether an event that is due must not run now. */
  withholds(event: Event) {
    if (this.#state === 'paused') this.#held.push(event);
    return this.#state !== 'running';
  }
}
