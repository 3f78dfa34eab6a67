/** From a leader's word on its archive to findings. No I/O. */
import type { ReplicaReport } from '../../operator/snapshot.ts';
import { isArchiveLate } from '../../protocol/messages/client.ts';
import { formatSeconds } from '../terminal/format.ts';
import type { Commands, Finding } from './findings.ts';

type Verdict = Omit<Finding, 'subject'>;

/** `behindMs` is that of the topic's worst partition, so that all with one cause are one finding. */
export function diagnoseArchive(
  { archive, restore, broker }: ReplicaReport & { readonly broker: number },
  behindMs: number,
  commands: Commands,
): Verdict[] {
  const next = commands.broker(broker);
  const behind = `The archive is up to ${formatSeconds(behindMs / 1000)} behind.`;
  const kept = {
    data: 'safe',
    because:
      'The volumes keep all that is not archived, and refuse writes when they are full. A lost cluster would lose it.',
    next,
  } as const;
  const verdicts: (Verdict | false | undefined)[] = [
    archive?.reason !== undefined && {
      severity: 'fault',
      code: 'ArchiveFailing',
      problem: `${behind} ${archive.message}`,
      ...kept,
    },
    archive &&
      archive.reason === undefined &&
      isArchiveLate(archive) && {
        severity: 'warning',
        code: 'ArchiveBehind',
        problem: `${behind} Uploads succeed, but do not keep up.`,
        ...kept,
      },
    archive?.damaged[0] && {
      severity: 'fault',
      code: 'ArchiveDamaged',
      problem: `Offsets ${archive.damaged[0].from} to ${archive.damaged[0].to - 1} are missing or damaged in the archive.`,
      data: 'lost',
      because: 'No volume has them any more.',
      advice:
        'Put the objects back, as from older versions in the bucket, and remove any lifecycle rule that deletes them.',
      next,
    },
    restore && {
      severity: restore.reason === undefined ? 'warning' : 'fault',
      code: restore.reason === undefined ? 'Restoring' : 'RestoreFailing',
      problem: `The topic is being restored, and is not served yet. ${restore.message ?? ''}`.trim(),
      data: 'safe',
      because: 'The archive is only read.',
      next,
    },
  ];
  return verdicts.filter((verdict) => !!verdict);
}
