/**
 * Trace context in headers. `@opentelemetry/api` keeps what an application has registered under a well-known symbol,
 * so it is found there without being imported, in whichever way the application is loaded or bundled.
 */
import type { HeaderInput } from '../protocol/records/batch-builder.ts';
import type { ConsumedRecord } from './consumer/consumed-batch.ts';

interface Registered {
  readonly context?: {
    active(): unknown;
    with<T>(context: unknown, work: () => T): T;
  };
  readonly propagation?: {
    inject<C>(context: unknown, carrier: C, setter: { set(carrier: C, key: string, value: string): void }): void;
    extract(context: unknown, carrier: ConsumedRecord, getter: typeof GETTER): unknown;
  };
}

const API = Symbol.for('opentelemetry.js.api.1');
const registered = (): Registered | undefined => (globalThis as { [API]?: Registered })[API];

const GETTER = {
  get: (record: ConsumedRecord, key: string): string | undefined => record.header(key) ?? undefined,
  keys: (record: ConsumedRecord): string[] => record.headers.map(({ key }) => key),
};

/** The headers that carry the caller's trace, if it is in one. */
export function traceHeaders(): HeaderInput[] | undefined {
  const api = registered();
  if (!api?.context || !api.propagation) return undefined;
  const headers: HeaderInput[] = [];
  api.propagation.inject(api.context.active(), headers, { set: (list, key, value) => void list.push({ key, value }) });
  return headers.length > 0 ? headers : undefined;
}

/** A record that names its own trace keeps it. */
export function withTraceHeaders(
  own: readonly HeaderInput[],
  trace: readonly HeaderInput[] | undefined,
): readonly HeaderInput[] {
  if (!trace) return own;
  return trace.some(({ key }) => own.some((header) => header?.key === key)) ? own : [...own, ...trace];
}

/** Calls the handler within the trace that the record was sent in. */
export function withTraceContext<C, T>(
  record: ConsumedRecord,
  handler: (record: ConsumedRecord, context: C) => T,
  context: C,
): T {
  const api = registered();
  if (!api?.context || !api.propagation) return handler(record, context);
  // Not from the active context, which is that of whichever record ended last.
  const trace = api.propagation.extract(contextOf(new Map()), record, GETTER);
  return api.context.with(trace, () => handler(record, context));
}

/** The API does not register its root context, and any object with these three methods is one. */
function contextOf(values: ReadonlyMap<symbol, unknown>): object {
  return {
    getValue: (key: symbol) => values.get(key),
    setValue: (key: symbol, value: unknown) => contextOf(new Map([...values, [key, value]])),
    deleteValue: (key: symbol) => contextOf(new Map([...values].filter(([other]) => other !== key))),
  };
}
