import { connect } from 'logtopic/client';
import { startBilling } from './billing.ts';

const client = connect();
const billing = startBilling(client);
process.once('SIGINT', billing.stop).once('SIGTERM', billing.stop);
try {
  await billing.done;
} finally {
  await client.close();
}
