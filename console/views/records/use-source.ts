import { useMemo, useRef } from 'preact/hooks';
import type { Source } from '../../records/source.ts';
import type { TopicStatus } from '../../status/status.ts';
import { useSession } from '../../widgets/hooks.ts';

export type OpenSource = (signal: AbortSignal, partition?: number) => Source;

/** It stays the same from one status to the next, so that no reading starts again. */
export function useSource(status: TopicStatus): OpenSource {
  const { connection } = useSession();
  const latest = useRef(status);
  latest.current = status;
  const { topic, topicId } = status;
  const isDown = (partition: number): boolean => latest.current.partitions[partition]?.health === 'Unavailable';
  return useMemo(
    (): OpenSource => (signal, partition) => ({ ...connection, topic, topicId, partition, isDown, signal }),
    [connection, topicId],
  );
}
