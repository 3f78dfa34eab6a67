/** Holds back a growth of the volumes that is large enough to be a typo, since they cannot shrink again. */
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import { sizeBrokerSet } from '../../../crds/sizing.ts';
import { formatSize, GiB, MINUTE, quantityValue, SECOND, toQuantity } from '../../../crds/units.ts';
import { annotationOf, toTimestamp } from '../../../kube/fields.ts';
import type { Claim } from '../../../kube/kinds.ts';
import { sum } from '../../../util/collections.ts';
import { GROWTH, SKIP_GROWTH_DELAY } from '../../names.ts';
import type { Snapshot } from '../../snapshot.ts';
import { claimsOf, requestedBytes, volumeBytes } from './claims.ts';
import type { SetContext } from '../context.ts';
import { DELETION_DELAY_MS } from '../partitions/deletion-delay.ts';
import { annotate } from '../steps.ts';
import type { Step } from '../steps.ts';

const LARGE_FACTOR = 4;
const LARGE_BYTES = 50 * GiB;
/** Above the share to which a volume is meant to fill. */
const FILLING = 0.85;
/** A volume that will be that full this soon cannot wait either. */
const FORESIGHT_MS = 2 * MINUTE;

export interface GrowthDelay {
  /** What each volume is to have for now: the sizing's figure, unless that is held back. */
  readonly diskBytes: number;
  readonly pending?: { readonly after: string; readonly size: string; readonly message: string };
  /** These remember a wait. */
  readonly notes: Step[];
}

function isFilling({ reports, writeRates }: Snapshot): boolean {
  const coming = (sum([...writeRates.values()], (rate) => rate) * FORESIGHT_MS) / SECOND;
  return [...reports.values()].some(
    ({ disk }) =>
      disk.full === true || (disk.totalBytes > 0 && (disk.freeBytes - coming) / disk.totalBytes <= 1 - FILLING),
  );
}

/** The size that is asked for without anyone having vouched for it. A guest can vouch only for its own part. */
function unvouchedBytes({ snapshot, hosting, host, diskBytes }: SetContext): number {
  const { hostObject, guests } = hosting;
  const skips = (value: string | undefined): boolean => value === 'true' || quantityValue(value ?? '') >= diskBytes;
  if (skips(annotationOf(hostObject, SKIP_GROWTH_DELAY))) return 0;
  const vouches = ({ objectName }: ResolvedTopic): boolean =>
    skips(annotationOf(snapshot.objects.LogTopic.get(objectName), SKIP_GROWTH_DELAY));
  const rest = guests.filter((guest) => !vouches(guest));
  return rest.length === guests.length ? diskBytes : Math.min(diskBytes, sizeBrokerSet(host, rest).diskBytes);
}

/** The wait that is noted on a claim, if it covers a growth to `bytes`. */
function notedWait(claims: readonly Claim[], bytes: number): string | undefined {
  const notes = claims.map((claim) => (annotationOf(claim, GROWTH) ?? '').split(' after '));
  const times = notes.flatMap(([size = '', after = '']) =>
    quantityValue(size) >= bytes && Date.parse(after) ? [after] : [],
  );
  return times.sort().at(-1);
}

/** The note stays on the claims until one has the size, which in a class that cannot expand is when it is replaced. */
export function delayGrowth(context: SetContext): GrowthDelay {
  const { snapshot, hosting, host, diskBytes } = context;
  const claims = claimsOf(context);
  const note = (text: string | undefined): Step[] => claims.flatMap((claim) => annotate(claim, { [GROWTH]: text }));
  // The largest counts: a new claim starts at the template's size, and catching up with the others is no news.
  const present = Math.max(0, ...claims.map(volumeBytes));
  const asked = unvouchedBytes(context);
  const isLarge = present > 0 && asked > present * LARGE_FACTOR && asked - present > LARGE_BYTES;
  if (!isLarge) return { diskBytes, notes: note(undefined) };

  const size = toQuantity(diskBytes);
  const waited = notedWait(claims, diskBytes) ?? toTimestamp(snapshot.now + DELETION_DELAY_MS);
  const after = isFilling(snapshot) && Date.parse(waited) > snapshot.now ? toTimestamp(snapshot.now) : waited;
  const notes = note(`${size} after ${after}`);
  if (Date.parse(after) <= snapshot.now) return { diskBytes, notes };

  const largest = [host, ...hosting.guests].reduce((a, b) => (b.kept.bytes > a.kept.bytes ? b : a));
  const cause =
    host.spec.storage?.size === undefined
      ? `The largest part is for ${largest.name} (${largest.kept.sum} = ${formatSize(largest.kept.bytes)}).`
      : `storage.size of ${host.objectName} asks for that.`;
  const message =
    `At ${after}, each volume grows from ${formatSize(present)} to ${formatSize(diskBytes)}, and volumes cannot shrink. ` +
    `${cause} If that is a mistake, correct the spec before then. To go ahead now: kubectl annotate ` +
    `-n ${snapshot.namespace} logtopic ${hosting.hostObject ? host.objectName : largest.objectName} --overwrite ${SKIP_GROWTH_DELAY}=${size}`;
  // New claims, too, are made no larger than those that exist.
  const held = Math.max(...claims.map(requestedBytes));
  return { diskBytes: held, pending: { after, size, message }, notes };
}
