/** Other languages' Kafka clients. Each is installed into `.cache/` on first use. */
import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { run } from './kafka-rounds.ts';

const CONFLUENT_KAFKA_VERSION = '2.16.2';

export const here = (name: string) => fileURLToPath(new URL(name, import.meta.url));
const cache = here('../../.cache');

/** Gives the path of a Python that has confluent-kafka. */
export async function python() {
  const home = join(cache, `confluent-kafka-${CONFLUENT_KAFKA_VERSION}`);
  const program = join(home, 'bin', 'python');
  if (!existsSync(join(home, 'bin', 'pip'))) await run('python3', ['-m', 'venv', home]);
  const wanted = `confluent-kafka==${CONFLUENT_KAFKA_VERSION}`;
  await run(program, ['-c', 'import confluent_kafka']).catch(() =>
    run(program, ['-m', 'pip', 'install', '--quiet', '--only-binary', ':all:', wanted]),
  );
  return program;
}

/** Gives the path of the built program. Go rebuilds only what has changed. */
export async function franzGo() {
  await mkdir(cache, { recursive: true });
  const program = join(cache, 'franz-go');
  await run('go', ['build', '-buildvcs=false', '-o', program, '.'], { cwd: here('franz-go') });
  return program;
}
