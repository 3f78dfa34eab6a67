import { loopbackCertificate } from '../../systems/certificate.ts';
import { contest, noteMethod, report, roundTrip, startLogs, workOf } from '../../contest.ts';
import type { Scenario } from '../../harness.ts';

const [unit, goals] = ['records/s', { Kafka: { atLeast: 1 } }];

export const scenario: Scenario = {
  title: 'Producing and consuming under TLS',
  async run(bench) {
    const clusters = await startLogs(bench, 1, await loopbackCertificate(bench));
    const work = workOf(bench, 1024);
    const standings = await contest(bench, clusters, (each) => roundTrip(each, work));
    report(bench, standings, 'produce', { label: 'Produce under TLS, 1 KiB', unit, goals });
    report(bench, standings, 'consume', { label: 'Consume under TLS, 1 KiB', unit, goals });
    report(bench, standings, 'produceCpu', { label: "Brokers' CPU to produce under TLS", unit: 's/GB' });
    report(bench, standings, 'consumeCpu', { label: "Brokers' CPU to consume under TLS", unit: 's/GB' });
    noteMethod(bench, work);
    bench.note('One replica. Both systems have the same certificate, and their default protocol and ciphers.');
  },
};
