import { startBrokerSet } from './broker-set.ts';
import type { BrokerSetOptions } from './broker-set.ts';

export type KafkaSet = Awaited<ReturnType<typeof startKafkaSet>>;

/** `logtopic serve` with Kafka's protocol on free ports. The caller must `stop` it. */
export async function startKafkaSet(options: BrokerSetOptions = {}) {
  const set = await startBrokerSet({ ...options, args: ['--kafka-port', '0', ...(options.args ?? [])] });
  const kafkaPorts: number[] = [];
  for (const [, broker, port] of set.output().matchAll(/broker (\d+) takes Kafka clients at 127\.0\.0\.1:(\d+)/g)) {
    kafkaPorts[Number(broker)] = Number(port);
  }
  return { ...set, kafkaPorts, bootstrap: kafkaPorts.map((port) => `127.0.0.1:${port}`).join(',') };
}
