import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export const KAFKA_VERSION = '4.3.0';

const run = promisify(execFile);
const cache = fileURLToPath(new URL('../../../.cache', import.meta.url));
const home = join(cache, `kafka-${KAFKA_VERSION}`);

const dependency = (group: string, artifact: string, version: string) =>
  `<dependency><groupId>${group}</groupId><artifactId>${artifact}</artifactId><version>${version}</version></dependency>`;

const POM = `<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.logtopic</groupId><artifactId>kafka-jars</artifactId><version>0</version>
  <dependencies>
    ${dependency('org.apache.kafka', 'kafka_2.13', KAFKA_VERSION)}
    ${dependency('org.apache.kafka', 'kafka-tools', KAFKA_VERSION)}
    ${dependency('org.slf4j', 'slf4j-simple', '1.7.36')}
  </dependencies>
</project>`;

/** The class path of Apache Kafka's broker, clients and tools. Maven fetches them into `.cache/` on first use. */
export async function kafkaClassPath() {
  if (!existsSync(home)) await download();
  return join(home, '*');
}

async function download() {
  await mkdir(cache, { recursive: true });
  // The folder gets its name only once whole, so an interrupted or parallel download cannot leave half of it.
  const work = await mkdtemp(join(cache, 'download-'));
  try {
    await writeFile(join(work, 'pom.xml'), POM);
    const goal = 'org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies';
    // With one logging binding on the class path, Java starts without warnings.
    const options = ['-DoutputDirectory=jars', '-DexcludeArtifactIds=log4j-slf4j-impl'];
    await run('mvn', ['--batch-mode', '--quiet', goal, ...options], { cwd: work }).catch((cause) => {
      const message = `Cannot fetch Kafka's jars; these tests need Maven and a JDK, 17 or later.\n${cause.stdout ?? ''}`;
      throw new Error(message, { cause });
    });
    await rename(join(work, 'jars'), home).catch((error) => {
      if (!existsSync(home)) throw error;
    });
  } finally {
    await rm(work, { recursive: true, force: true });
  }
}

/** Arguments for `java` that run a main class (`kafka.Kafka`, a tool) or a `.java` file with Kafka's jars. */
export async function kafkaJavaArguments(main: string, args: string[] = []) {
  return ['-Dorg.slf4j.simpleLogger.defaultLogLevel=warn', '-cp', await kafkaClassPath(), main, ...args];
}

/** Runs a short program to its end. Rejects if it exits with an error. */
export async function runKafka(main: string, args: string[] = []) {
  const quickStart = ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-Dfile.encoding=UTF-8'];
  return run('java', [...quickStart, ...(await kafkaJavaArguments(main, args))], { maxBuffer: 256 * 1024 * 1024 });
}
