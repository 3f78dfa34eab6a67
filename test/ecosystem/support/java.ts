/** Runs programs of Kafka's ecosystem, which are told nothing of logtopic but an address and a token. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { onTestFailed, onTestFinished } from 'vitest';
import type { Client } from '../../../client/index.ts';
import { jarsOf, KAFKA_VERSION, ofKafka } from '../../interop/kafka/jars.ts';
import { tempDir } from '../../support/temp.ts';

export type Properties = Record<string, string | number>;

export interface Brokers {
  bootstrap: string;
  security: Properties;
  client: Client;
}

const KEPT_OUTPUT = 200_000;
const ARTIFACTS = [
  ...['kafka-clients', 'kafka-streams', 'connect-runtime', 'connect-file', 'connect-mirror'].map(ofKafka),
  'org.springframework.kafka:spring-kafka:4.1.3',
  'org.slf4j:slf4j-api:2.0.17',
  'org.slf4j:slf4j-simple:2.0.17',
];

export const source = (name: string) => fileURLToPath(new URL(name, import.meta.url));

export function securityOf(token: string, ca?: string): Properties {
  return {
    'security.protocol': ca ? 'SASL_SSL' : 'SASL_PLAINTEXT',
    'sasl.mechanism': 'PLAIN',
    'sasl.jaas.config': `org.apache.kafka.common.security.plain.PlainLoginModule required username="any" password="${token}";`,
    ...(ca && { 'ssl.truststore.type': 'PEM', 'ssl.truststore.certificates': ca.replaceAll('\n', '\\n') }),
  };
}

export const prefixed = (prefix: string, properties: Properties): Properties =>
  Object.fromEntries(Object.entries(properties).map(([name, value]) => [`${prefix}.${name}`, value]));

export function propertiesFile(properties: Properties, before = '') {
  const file = join(tempDir(), 'given.properties');
  const lines = Object.entries(properties).map(([name, value]) => `${name}=${value}`);
  writeFileSync(file, [before, ...lines].join('\n'));
  return file;
}

/** It is killed when the test ends, and its output is printed if the test fails. */
export async function startJava(main: string, args: string[]) {
  const jars = join(await jarsOf(`ecosystem-${KAFKA_VERSION}`, ARTIFACTS), '*');
  const options = ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-Dorg.slf4j.simpleLogger.defaultLogLevel=warn'];
  const child = spawn('java', [...options, '-cp', jars, main, ...args], { cwd: tempDir() });
  const exited = once(child, 'close').then(([code]) => code as number | null);
  let output = '';
  for (const stream of [child.stdout, child.stderr])
    stream.on('data', (chunk) => (output = (output + String(chunk)).slice(-KEPT_OUTPUT)));
  const stop = (signal: NodeJS.Signals = 'SIGTERM') => (child.kill(signal), exited);
  onTestFailed(() => console.log(`${main}:\n${output.slice(-6000)}`));
  onTestFinished(async () => void (await stop('SIGKILL')));
  return { output: () => output, exited, stop };
}

export async function recordsOf(client: Client, topic: string) {
  const text = (bytes: Uint8Array | null) => bytes && Buffer.from(bytes).toString();
  const found = [];
  for await (const { records } of client.consume({ topic, untilEnd: true }))
    found.push(...records.map(({ key, value }) => ({ key: text(key), value: text(value) })));
  return found;
}
