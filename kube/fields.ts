/** Reading the fields that many kinds of object share. */
import type { AnyObject, Objects } from './kinds.ts';

export function nameOf(object: AnyObject): string {
  return object.metadata?.name ?? '';
}

export function byName<T extends AnyObject>(objects: readonly T[] = []): Map<string, T> {
  return new Map(objects.map((object) => [nameOf(object), object]));
}

export function annotationOf(object: AnyObject | undefined, key: string): string | undefined {
  return object?.metadata?.annotations?.[key];
}

export function isTerminating(object: AnyObject): boolean {
  return object.metadata?.deletionTimestamp !== undefined;
}

export function conditionOf<C extends { type: string }>(
  status: { conditions?: C[] } | undefined,
  type: string,
): C | undefined {
  return status?.conditions?.find((condition) => condition.type === type);
}

export function isReady({ status }: Objects['Pod' | 'LogTopic']): boolean {
  return status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True') ?? false;
}

export type Entries = Record<string, string | undefined>;

/** As text. */
export function entriesOf(secret: Objects['Secret'] | undefined): Entries {
  const entries = Object.entries(secret?.data ?? {});
  return Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]));
}

/** The API sends times as text, whatever the library's types say. */
export function timeOf(time: Date | string | undefined): number | undefined {
  return time ? new Date(time).getTime() : undefined;
}

/** Whole seconds, as Kubernetes writes times. */
export function toTimestamp(time: number): string {
  return new Date(time).toISOString().replace(/\.\d+Z$/, 'Z');
}
