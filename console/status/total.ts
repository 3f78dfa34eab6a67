/** A sum that leaves something out must not pass for the whole. */
export interface Total {
  /** Of the parts that are known. */
  readonly known: number;
  readonly complete: boolean;
}

export const NOT_KNOWN: Total = { known: 0, complete: false };

export function totalOf(parts: readonly (Total | number | null | undefined)[]): Total {
  let [known, complete] = [0, true];
  for (const part of parts) {
    known += typeof part === 'number' ? part : (part?.known ?? 0);
    complete &&= typeof part === 'number' || part?.complete === true;
  }
  return { known, complete };
}
