/** Other languages' Kafka clients. Each is installed into `.cache/` on first use. */
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { run } from './rounds.ts';

const CONFLUENT_KAFKA_VERSION = '2.16.2';

export const here = (name: string) => fileURLToPath(new URL(name, import.meta.url));
const cache = here('../../../.cache');

/** Test files run side by side, and several want the same program. */
async function runAlone(lock: string, command: string[], cwd = cache) {
  await mkdir(cache, { recursive: true });
  await run('flock', [join(cache, `${lock}.lock`), ...command], { cwd });
}

/** Gives the path of a Python that has confluent-kafka. */
export async function python() {
  const home = join(cache, `confluent-kafka-${CONFLUENT_KAFKA_VERSION}`);
  const install = `"$1/bin/python" -c 'import confluent_kafka' 2>/dev/null ||
    { python3 -m venv "$1" && "$1/bin/python" -m pip install --quiet --only-binary :all: "$2"; }`;
  await runAlone('python', ['sh', '-c', install, 'sh', home, `confluent-kafka==${CONFLUENT_KAFKA_VERSION}`]);
  return join(home, 'bin', 'python');
}

/** Gives the path of the built program. Go rebuilds only what has changed. */
async function goProgram(name: string) {
  const program = join(cache, name);
  await runAlone('go', ['go', 'build', '-buildvcs=false', '-o', program, '.'], here(name));
  return program;
}

export const franzGo = () => goProgram('franz-go');
export const goReaders = () => goProgram('go-readers');
