import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { jarsOf } from '../interop/kafka/jars.ts';
import { freePorts } from '../support/apache-kafka.ts';
import { tempDir } from '../support/temp.ts';
import { copyFile, CREATES_TOPICS, startWorker } from './support/connect.ts';
import { recordsOf } from './support/java.ts';
import { startBrokers } from './support/local.ts';

const NOBODY = 65534;

async function startPostgres() {
  const programs = execFileSync('pg_config', ['--bindir'], { encoding: 'utf8' }).trim();
  const [cwd, [port]] = [tempDir(), await freePorts(1)];
  chmodSync(cwd, 0o777);
  // It refuses to run as root.
  const options = { cwd, ...(process.getuid!() === 0 && { uid: NOBODY, gid: NOBODY }) };
  execFileSync(join(programs, 'initdb'), ['-D', 'data', '-U', 'shop', '-A', 'trust', '--no-sync'], options);
  const args = ['-D', 'data', '-h', '127.0.0.1', '-p', `${port}`, '-k', '', '-c', 'wal_level=logical'];
  const server = spawn(join(programs, 'postgres'), args, { ...options, stdio: 'ignore' });
  onTestFinished(async () => void (server.kill('SIGQUIT') && (await once(server, 'close'))));
  const url = `postgresql://shop@127.0.0.1:${port}/postgres`;
  const sql = (text: string) => execFileSync(join(programs, 'psql'), [url, '-Atc', text], { stdio: 'pipe' }).toString();
  await expect.poll(() => sql('select 1')).toBe('1\n');
  return { port: port!, sql };
}

test('Connect, distributed, keeps its connectors and offsets in topics that it creates', async () => {
  await copyFile(await startBrokers());
});

test("Debezium writes a PostgreSQL table's rows, and then its changes", async () => {
  const [brokers, { port, sql }] = [await startBrokers(), await startPostgres()];
  sql("create table orders (id int primary key, item text); insert into orders values (1, 'tea'), (2, 'jam')");
  const plugins = tempDir();
  const jars = await jarsOf('debezium-3.7.1', ['io.debezium:debezium-connector-postgres:3.7.1.Final']);
  symlinkSync(jars, join(plugins, 'debezium'));
  const worker = await startWorker(brokers, { 'plugin.path': plugins });
  await worker.put('orders', {
    'connector.class': 'io.debezium.connector.postgresql.PostgresConnector',
    'database.hostname': '127.0.0.1',
    'database.port': port,
    'database.user': 'shop',
    'database.dbname': 'postgres',
    'plugin.name': 'pgoutput',
    'topic.prefix': 'Shop_DB',
    'value.converter': 'org.apache.kafka.connect.json.JsonConverter',
    ...CREATES_TOPICS,
  });
  const changes = async () =>
    (await recordsOf(brokers.client, 'Shop_DB.public.orders')).map(({ value }) => {
      const change = value && JSON.parse(value).payload;
      return change && `${change.op} ${change.after?.item ?? change.before.id}`;
    });
  await expect.poll(() => brokers.client.topics()).toContain('Shop_DB.public.orders');
  await expect.poll(changes).toEqual(['r tea', 'r jam']);
  sql(
    "insert into orders values (3, 'oil'); update orders set item = 'rye' where id = 1; delete from orders where id = 2",
  );
  await expect.poll(changes).toEqual(['r tea', 'r jam', 'c oil', 'u rye', 'd 2', null]);
});
