import type { Client, RecoveryPlan } from '../../client/index.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import { withClient } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { agrees } from '../terminal/confirm.ts';
import { formatTable } from '../terminal/format.ts';
import { note } from '../terminal/messages.ts';

export interface RecoverFlags extends ConnectionFlags {
  partition?: number;
  yes?: boolean;
}

export function recover(topic: string, flags: RecoverFlags): Promise<void> {
  return withClient(flags, async (client) => {
    const plans = await plan(client, topic, flags.partition);
    if (plans.size === 0) return note(`no partition of ${topic} needs recovery.`);
    for (const [partition, each] of plans) process.stdout.write(`${explain(`${topic}-${partition}`, each)}\n`);
    if (!flags.yes && !(await agrees())) {
      throw new LogtopicError('RECOVERY_REFUSED', 'Nothing was changed. To accept the loss, answer yes or add --yes.');
    }
    for (const [partition, confirm] of plans) {
      const { leader, endOffset } = await client.recover(topic, partition, { confirm });
      note(`broker ${leader} now leads ${topic}-${partition}, from offset ${endOffset}.`);
    }
  });
}

async function plan(client: Client, topic: string, only: number | undefined): Promise<Map<number, RecoveryPlan>> {
  if (only !== undefined) return new Map([[only, await client.recover(topic, only)]]);
  const down = (await client.describe(topic)).partitions.filter(({ problem }) => problem !== undefined);
  const refused = (error: unknown): [] => {
    if (!hasCode(error, 'RECOVERY_REFUSED')) throw error;
    note(error.message);
    return [];
  };
  const plans = await Promise.all(
    down.map(({ partition }) => client.recover(topic, partition).then((one) => [[partition, one] as const], refused)),
  );
  if (down.length > 0 && plans.flat().length === 0) {
    throw new LogtopicError('RECOVERY_REFUSED', `No partition of ${topic} that is down can be recovered now.`);
  }
  return new Map(plans.flat());
}

export function explain(name: string, { leader, endOffset, knownCommitted, copies, silent }: RecoveryPlan): string {
  const rows = [
    ...copies.map((one) => [one.broker, one.startOffset, one.endOffset, one.wasInSync ? 'was in sync' : 'behind']),
    ...silent.map((broker) => [broker, null, null, 'does not answer']),
  ];
  const known = knownCommitted - endOffset;
  const loss =
    known > 0
      ? `At least ${known} acknowledged ${known === 1 ? 'record' : 'records'} (offsets ${endOffset} to ` +
        `${knownCommitted - 1}) will be lost, and any after them.`
      : `Any records acknowledged from offset ${endOffset} on will be lost; no replica that answers knows how many there are.`;
  return (
    `${name}\n${formatTable(['BROKER', 'START', 'END', 'COPY'], rows)}` +
    `Broker ${leader} will lead, and its log ends at offset ${endOffset}. ${loss}\n` +
    `New records will reuse those offsets, so readers that are past ${endOffset} must be moved back.\n`
  );
}
