export function hasErrno(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && codes.includes((error as NodeJS.ErrnoException).code ?? '');
}

/** Gives `undefined` if the call fails with this code. */
export function unless<T>(code: string, call: Promise<T>): Promise<T | undefined> {
  return call.catch((error: unknown): undefined => {
    if (!hasErrno(error, code)) throw error;
  });
}
