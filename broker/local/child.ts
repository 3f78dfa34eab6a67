/** The entry point of a broker process that `logtopic serve --brokers N` starts. */
import { messageOf } from '../../protocol/errors.ts';
import type { FromChild, ToChild } from './children.ts';
import { runLocalBroker } from './broker.ts';
import type { BrokerConfig } from './broker.ts';

const config = JSON.parse(process.argv[2]!) as BrokerConfig;

function tell(message: FromChild): Promise<void> {
  return new Promise((resolve) => process.send!(message, () => resolve()));
}

// Without its parent, nothing would ever stop it. An abrupt end is safe, and frees the data for the next start.
process.on('disconnect', () => process.exit(1));
if (!process.connected) process.exit(1);
// A terminal sends Ctrl-C to the whole group; the parent then stops its children.
process.on('SIGINT', () => {});

try {
  const broker = await runLocalBroker(config, async (addresses) => {
    const told = new Promise<ToChild>((resolve) => process.on('message', resolve));
    await tell({ type: 'listening', ...addresses });
    return (await told).members;
  });
  const stopAsked = new Promise((resolve) => process.on('SIGTERM', resolve));
  void broker
    .whenReady((why) => void tell({ type: 'waiting', why }))
    .then((ready) => (ready ? tell({ type: 'ready' }) : undefined));
  await stopAsked;
  await broker.stop();
  process.exit(0);
} catch (error) {
  await tell({ type: 'failed', message: messageOf(error) });
  process.exit(1);
}
