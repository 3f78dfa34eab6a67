import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export const KAFKA_VERSION = '4.3.0';

const run = promisify(execFile);
const cache = fileURLToPath(new URL('../../../.cache', import.meta.url));

const dependency = (coordinates: string) => {
  const [group, artifact, version] = coordinates.split(':');
  return `<dependency><groupId>${group}</groupId><artifactId>${artifact}</artifactId><version>${version}</version></dependency>`;
};

export const ofKafka = (artifact: string) => `org.apache.kafka:${artifact}:${KAFKA_VERSION}`;

/** The class path of Apache Kafka's broker, clients and tools. */
export async function kafkaClassPath() {
  const artifacts = [ofKafka('kafka_2.13'), ofKafka('kafka-tools'), 'org.slf4j:slf4j-simple:1.7.36'];
  return join(await jarsOf(`kafka-${KAFKA_VERSION}`, artifacts), '*');
}

/** A folder with the artifacts and all that they need. Maven fetches them into `.cache/` on first use. */
export async function jarsOf(name: string, artifacts: string[]) {
  const home = join(cache, name);
  if (existsSync(home)) return home;
  await mkdir(cache, { recursive: true });
  // The folder gets its name only once whole, so an interrupted or parallel download cannot leave half of it.
  const work = await mkdtemp(join(cache, 'download-'));
  const pom = `<project xmlns="http://maven.apache.org/POM/4.0.0">
    <modelVersion>4.0.0</modelVersion>
    <groupId>dev.logtopic</groupId><artifactId>jars</artifactId><version>0</version>
    <dependencies>${artifacts.map(dependency).join('')}</dependencies>
  </project>`;
  try {
    await writeFile(join(work, 'pom.xml'), pom);
    const goal = 'org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies';
    // With one logging binding on the class path, Java starts without warnings.
    const options = ['-DoutputDirectory=jars', '-DexcludeArtifactIds=log4j-slf4j-impl'];
    await run('mvn', ['--batch-mode', '--quiet', goal, ...options], { cwd: work }).catch((cause) => {
      const message = `Cannot fetch the jars of ${name}; these tests need Maven and a JDK, 17 or later.\n${cause.stdout ?? ''}`;
      throw new Error(message, { cause });
    });
    await rename(join(work, 'jars'), home).catch((error) => {
      if (!existsSync(home)) throw error;
    });
  } finally {
    await rm(work, { recursive: true, force: true });
  }
  return home;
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
