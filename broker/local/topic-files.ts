import { readFile, stat } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import type { TopicFile } from '../../crds/read.ts';
import type { ResolvedTopic } from '../../crds/resolve.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';

const POLL_MS = 250;

export interface TopicFiles {
  readonly topics: readonly ResolvedTopic[];
  /** Calls `apply` after each edit, and `refused` if the edit cannot be read or applied. Gives a way to stop. */
  watch(apply: (topics: readonly ResolvedTopic[]) => Promise<void>, refused: (error: unknown) => void): () => void;
}

/** With a stream, `file` only names it. */
export async function readTopicFile(file: string, stream?: NodeJS.ReadableStream): Promise<TopicFile> {
  const { legacyHookDecode } = await import('@exodus/bytes/encoding-lite.js');
  try {
    return { file, text: legacyHookDecode(await (stream ? buffer(stream) : readFile(file))) };
  } catch (cause) {
    throw new LogtopicError('INVALID_CONFIG', `Cannot read ${file}: ${messageOf(cause)}.`, { cause });
  }
}

export async function openTopicFiles(paths: readonly string[]): Promise<TopicFiles> {
  const reading = Promise.all(paths.map((path) => readTopicFile(path)));
  // This loads zod and yaml, which a broker without files never needs.
  const [{ readTopics }, first] = await Promise.all([import('../../crds/read.ts'), reading]);
  const regular = await Promise.all(paths.map(async (path) => (await stat(path)).isFile()));
  // A pipe, such as /dev/stdin, can be read only once.
  const reread = (): Promise<TopicFile[]> =>
    Promise.all(first.map(async (file, index) => (regular[index] ? readTopicFile(file.file) : file)));

  return {
    topics: readTopics(first),
    // Polling also sees what file events miss: editors that replace the file, symbolic links and mounted volumes.
    watch(apply, refused) {
      let handled = JSON.stringify(first);
      let previous = handled;
      let stopped = false;
      const look = async (): Promise<void> => {
        const files = await reread().catch((error: Error) => error);
        const seen = files instanceof Error ? files.message : JSON.stringify(files);
        // A half-written file may be valid and lack its retention, so an edit counts once it has stood still.
        const settled = seen === previous;
        previous = seen;
        if (stopped || !settled || seen === handled) return;
        handled = seen;
        if (files instanceof Error) throw files;
        await apply(readTopics(files));
      };
      const next = (): void => {
        if (!stopped) setTimeout(() => void look().catch(refused).finally(next), POLL_MS).unref();
      };
      next();
      return () => (stopped = true);
    },
  };
}
