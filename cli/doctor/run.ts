import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { hasCode } from '../../protocol/errors.ts';
import { withCluster } from '../connection/connect.ts';
import type { ConnectionFlags } from '../connection/connect.ts';
import { PROGRAM } from '../flags/cluster.ts';
import { printJson } from '../terminal/messages.ts';
import { askBrokers, causeOf } from './ask.ts';
import { diagnose } from './diagnose.ts';
import { ownCommand } from './findings.ts';
import type { Commands, Finding } from './findings.ts';
import { formatReport, reportOf } from './report.ts';
import type { Report } from './report.ts';

export async function doctor(topic: string | undefined, flags: ConnectionFlags): Promise<void> {
  const report = flags.viaCluster
    ? await (await import('./run-cluster.ts')).examineCluster(topic, flags)
    : await examineBrokers(topic, flags);
  if (!report.healthy) process.exitCode = 1;
  if (flags.json) printJson(report);
  else process.stdout.write(formatReport(report));
}

async function examineBrokers(topic: string | undefined, flags: ConnectionFlags): Promise<Report> {
  const logtopic: Commands['logtopic'] = (...words) => ownCommand(words, ['--url', flags.url]);
  const describe = logtopic('describe', ...(topic === undefined ? [] : [topic]));
  try {
    const observed = await withCluster(flags, (cluster) => askBrokers(cluster, topic));
    const partitions = observed.partitions.filter(
      (one) => one.topic !== OFFSETS_TOPIC && one.topic === (topic ?? one.topic),
    );
    const held = (broker: number): string => {
      const one = partitions.find(({ replicas }) => replicas.includes(broker));
      return one ? logtopic('describe', one.topic) : describe;
    };
    return reportOf(diagnose(observed, { logtopic, broker: held, disk: () => 'df -h' }), {
      topics: new Set(partitions.map((one) => one.topic)).size,
      partitions: partitions.length,
      brokers: observed.reports.size + observed.silent.size,
    });
  } catch (error) {
    if (!hasCode(error, 'CONNECTION_REFUSED', 'CONNECTION_LOST', 'TIMEOUT', 'STORE_UNAVAILABLE')) throw error;
    const finding: Finding = {
      severity: 'fault',
      code: 'Unreachable',
      subject: flags.url,
      problem: `No broker answers. ${causeOf(error).message}`,
      data: 'unknown',
      because: 'Nothing could be looked at.',
      advice: 'Check the address. For a topic on a cluster, give -n NAMESPACE. To start a local broker:',
      next: `${PROGRAM} serve`,
    };
    return reportOf([finding], { topics: 0, partitions: 0, brokers: 0 });
  }
}
