/** The entry point of a broker process that `logtopic serve --brokers N` starts. */
import { messageOf } from '../../protocol/errors.ts';
import { fromRefusal } from '../../protocol/messages/topics.ts';
import { deferred } from '../../util/deferred.ts';
import type { Deferred } from '../../util/deferred.ts';
import type { Addresses } from '../assemble.ts';
import type { FromChild, ToChild } from './children.ts';
import { runLocalBroker } from './broker.ts';
import type { BrokerConfig, Supervisor } from './broker.ts';

const config = JSON.parse(process.argv[2]!) as BrokerConfig;

function tell(message: FromChild): Promise<void> {
  return new Promise((resolve) => process.send!(message, () => resolve()));
}

const members = deferred<Addresses[]>();
/** By id. The brokers' budget for requests bounds them. */
const changes = new Map<number, Deferred<void>>();
let lastId = 0;

const supervisor: Supervisor = {
  meet: (addresses) => tell({ type: 'listening', ...addresses }).then(() => members.promise),
  changeTopic(change) {
    const settled = deferred();
    const id = ++lastId;
    changes.set(id, settled);
    void tell({ type: 'change', id, change });
    return settled.promise.finally(() => changes.delete(id));
  },
};

process.on('message', (message: ToChild) => {
  if ('members' in message) members.resolve(message.members);
  else if (message.refusal) changes.get(message.id)?.reject(fromRefusal(message.refusal));
  else changes.get(message.id)?.resolve();
});
// Without its parent, nothing would ever stop it. An abrupt end is safe, and frees the data for the next start.
process.on('disconnect', () => process.exit(1));
if (!process.connected) process.exit(1);
// A terminal sends Ctrl-C to the whole group; the parent then stops its children.
process.on('SIGINT', () => {});

try {
  const broker = await runLocalBroker(config, supervisor);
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
