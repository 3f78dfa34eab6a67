import { onTestFinished } from 'vitest';
import { connect } from '../../../client/index.ts';
import { RIGHTS } from '../../../crds/access.ts';
import { tokenFrom } from '../../access/support.ts';
import type { BrokerSetOptions } from '../../support/broker-set.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import { securityOf } from './java.ts';

/** Three brokers that ask for tokens, and by default declare no topic. */
export async function startBrokers(options: BrokerSetOptions = {}) {
  const set = await startKafkaSet({ brokers: 3, args: ['--tokens'], ...options });
  onTestFinished(async () => void (await set.stop()));
  const token = await tokenFrom(set.dataDir, { can: RIGHTS });
  const client = connect({ url: set.url, token });
  onTestFinished(() => client.close({ signal: AbortSignal.abort() }).catch(() => {}));
  return { ...set, token, client, security: securityOf(token) };
}
