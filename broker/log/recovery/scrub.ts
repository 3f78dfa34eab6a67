import type { DirectoryContext } from '../context.ts';
import type { LogState } from '../state/log-state.ts';
import { pacer } from '../../../util/pacer.ts';

/** What opening a segment and its indexes counts for, so that many tiny ones are paced too. */
const SEGMENT_COST_BYTES = 4096;

/** Reads every segment once, slowly, so that damage is found while another replica is still good. */
export async function scrubRound(context: DirectoryContext, logs: LogState[], signal: AbortSignal): Promise<void> {
  const { clock, logger, meter, random, tunables } = context;
  const pace = pacer(clock, tunables.scrubBytesPerSecond, signal);
  const count = (bytes: number): Promise<void> => {
    meter.scrubbed(bytes);
    return pace(bytes);
  };
  const places = logs.flatMap((log) => log.segments.all.map(({ baseOffset }) => ({ log, baseOffset })));
  // From a random place, or a broker that restarts often would only ever check the same first part.
  const first = Math.floor(random() * places.length);
  for (const { log, baseOffset } of [...places.slice(first), ...places.slice(0, first)]) {
    const segment = log.segments.at(baseOffset);
    if (log.stopped || segment.baseOffset !== baseOffset || segment.writtenBytes === 0) continue;
    try {
      await log.access.scrub(segment, log.isOld(segment), count);
      await pace(SEGMENT_COST_BYTES);
    } catch (error) {
      if (signal.aborted) return;
      meter.storageFailed(log.identity.topic);
      logger.error({ log: log.context.name, segment: baseOffset, err: error }, 'The scrub cannot read a segment');
    }
  }
}
