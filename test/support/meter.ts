import type { Meter } from '../../broker/system/meter.ts';

const ignore = (): void => {};

export const noMeter: Meter = {
  produced: ignore,
  refused: ignore,
  synced: ignore,
  replicated: ignore,
  located: ignore,
  compacted: ignore,
  expired: ignore,
  scrubbed: ignore,
  storageFailed: ignore,
  elected: ignore,
  transactionEnded: ignore,
};
