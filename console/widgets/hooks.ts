import { createContext } from 'preact';
import { useContext, useEffect, useLayoutEffect, useMemo, useState } from 'preact/hooks';
import { messageOf } from '../../protocol/errors.ts';
import type { Cell } from '../cell.ts';
import { repeat } from '../session/clock.ts';
import type { OpenSession } from '../session/session.ts';

const POLL_MS = 1_000;

export const SessionContext = createContext<OpenSession | undefined>(undefined);

export function useSession(): OpenSession {
  return useContext(SessionContext)!;
}

export function useCell<T>(cell: Cell<T>): T {
  const [, setSeen] = useState(cell.value);
  useLayoutEffect(() => {
    setSeen(cell.value);
    return cell.listen(() => setSeen(cell.value));
  }, [cell]);
  return cell.value;
}

interface Progress<T> {
  readonly value?: T | undefined;
  readonly problem?: string | undefined;
  readonly ended?: boolean;
}

export interface Task<T> extends Progress<T> {
  /** Ends it, and keeps what it has shown. */
  readonly stop: () => void;
}

/** Runs the work anew when an input changes. What an earlier run showed is never given for a later one. */
export function useTask<T>(
  work: (signal: AbortSignal, show: (progress: Progress<T>) => void) => Promise<void>,
  inputs: readonly unknown[],
): Task<T> {
  const [, redraw] = useState({});
  const run = useMemo((): { stopper: AbortController; progress: Progress<T> } => {
    return { stopper: new AbortController(), progress: {} };
  }, inputs);
  useEffect(() => {
    const { signal } = run.stopper;
    const show = (progress: Progress<T>): void => {
      run.progress = progress;
      redraw({});
    };
    const end = (problem?: string): void => show({ ...run.progress, problem, ended: true });
    work(signal, show).then(
      () => end(),
      (error: unknown) => end(signal.aborted ? undefined : messageOf(error)),
    );
    return () => run.stopper.abort();
  }, [run]);
  return { ...run.progress, stop: () => run.stopper.abort() };
}

/** Asks again and again. A failure takes the last answer away, since that may no longer hold. */
export function usePoll<T>(ask: (signal: AbortSignal) => Promise<T>, inputs: readonly unknown[]): Task<T> {
  return useTask<T>(
    (signal, show) =>
      repeat(POLL_MS, signal, () =>
        ask(signal).then(
          (value) => show({ value }),
          (error: unknown) => show({ problem: messageOf(error) }),
        ),
      ),
    inputs,
  );
}
