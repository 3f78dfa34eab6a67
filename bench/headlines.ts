import type { Target } from './harness.ts';
import type { Outcome } from './saved.ts';

/** The labels of the ratios that the report leads with. */
const HEADLINES = [
  'Produce, 100 B, 1 replica / Kafka',
  'Produce, 1 KiB, 3 replicas / Kafka',
  'Consume, 100 B, 1 replica / Kafka',
  'Consume, 1 KiB, 1 replica / Kafka',
  "Kafka's producer tool, 1 replica / Kafka",
  "Kafka's consumer tool, 1 replica / Kafka",
  'Produce with fsync, 64 small producers, 3 replicas / Kafka',
  'Produce-to-consume p99, 3 replicas / Kafka',
  "Brokers' memory, under load, 3 replicas / Kafka",
  'Produce, keyed, with fsync, 1000 partitions / Kafka',
  'Produce under TLS, 1 KiB / Kafka',
  'Produce for a minute, 1 KiB / Kafka',
];

/** Each outcome with only those of its targets. */
export function headlinesOf(outcomes: readonly Outcome[]): Outcome[] {
  const leads = ({ label }: Target): boolean => HEADLINES.includes(label);
  return outcomes.map((outcome) => ({ ...outcome, targets: outcome.targets.filter(leads) }));
}
