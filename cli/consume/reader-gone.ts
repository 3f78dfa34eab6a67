import { fstatSync } from 'node:fs';

const LOOK_EVERY_MS = 200;

/** Calls back once nothing reads standard output any more. A write would tell too, but an idle topic brings none. */
export function onReaderGone(callback: () => void): void {
  const { fd } = process.stdout;
  const stats = fstatSync(fd);
  if (process.platform === 'win32' || !(stats.isFIFO() || stats.isSocket())) return;
  const look = async (): Promise<void> => {
    if ((await import('../../broker/system/libc.ts')).isHungUp(fd)) callback();
    else later();
  };
  // Without the system call, the next write still ends the command.
  const later = (): void => void setTimeout(() => void look().catch(() => {}), LOOK_EVERY_MS).unref();
  later();
}
