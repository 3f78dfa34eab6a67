import { connect } from 'logtopic/client';
import { startBilling } from './billing.ts';

await using client = connect();
const billing = await startBilling(client);
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void billing.close());
await billing.finished;
