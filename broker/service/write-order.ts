import { withdrawn } from '../log/scan/scan-scheduler.ts';
import type { Call } from './handlers.ts';

/**
 * Keeps each connection's writes in the order they came, although a check may take a while. A connection has one check
 * under way at most. What waits behind it is unanswered, and so is bounded by the listener's back-pressure.
 */
export class WriteOrder {
  /** By connection, resolves when its last waiting write has been appended or refused. */
  readonly #last = new WeakMap<object, Promise<void>>();

  /** `append` must have appended when it returns, and must not rely on anything that held before `check`. */
  run<Checked, T>(
    { connection, cancellation, pass }: Call,
    check: () => Checked | Promise<Checked>,
    append: (checked: Checked) => Promise<T>,
  ): Promise<T> {
    const before = this.#last.get(connection);
    const checking = before
      ? before.then(() => {
          if (cancellation.cancelled) throw withdrawn();
          return check();
        })
      : check();
    if (!(checking instanceof Promise)) return append(checking);
    const appended = checking.then((checked) => {
      if (pass?.over) throw pass.over;
      // Its sender may have gone on without it, over another connection.
      if (cancellation.cancelled) throw withdrawn();
      return { acknowledged: append(checked) };
    });
    const leave = (): void => void (this.#last.get(connection) === last && this.#last.delete(connection));
    const last = appended.then(leave, leave);
    this.#last.set(connection, last);
    return appended.then(({ acknowledged }) => acknowledged);
  }
}
