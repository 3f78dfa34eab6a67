import { constants } from 'node:os';

/** Aborts at the first Ctrl-C or SIGTERM, with the exit code for it as the reason. A second one ends the process. */
export function interruption(): AbortSignal {
  const controller = new AbortController();
  const interrupt = (name: NodeJS.Signals): void => {
    process.off('SIGINT', interrupt).off('SIGTERM', interrupt);
    controller.abort(128 + constants.signals[name]);
  };
  process.on('SIGINT', interrupt).on('SIGTERM', interrupt);
  return controller.signal;
}
