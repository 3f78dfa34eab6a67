/** A command's action that loads its code only when it runs, so that help and the other commands start quickly. */
export function lazily<Name extends string, Args extends unknown[]>(
  load: () => Promise<Record<NoInfer<Name>, (...args: Args) => Promise<void>>>,
  name: Name,
): (...args: Args) => Promise<void> {
  return async (...args) => (await load())[name](...args);
}
