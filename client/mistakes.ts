/** Likely mistakes in what applications pass in. Released programs may make them, so they get a warning and no error. */
import { closest, distance } from 'fastest-levenshtein';

export type Warn = (message: string) => void;
type NameCheck = (warn: Warn, given: unknown) => void;

/** The compiler sees to it that the list is whole. */
export type Names<T> = Record<keyof T, true>;

/**
 * Makes a check that warns of each name that `T` lacks. `lacks` begins the sentence, such as `consume has no option`.
 * `advice` says what to do instead, for names that people bring from other libraries or other calls.
 */
export function nameCheck<T>(lacks: string, known: Names<T>, advice: Record<string, string> = {}): NameCheck {
  const names = new Set(Object.keys(known));
  return (warn, given) => {
    if (typeof given !== 'object' || given === null) return;
    for (const name of Object.keys(given)) {
      if (names.has(name) || (given as Record<string, unknown>)[name] === undefined) continue;
      const hint = Object.hasOwn(advice, name) ? advice[name] : suggest(name, [...names]);
      warn(`${lacks} ${JSON.stringify(name)}, so it is ignored. ${hint}`);
    }
  };
}

function suggest(name: string, names: readonly string[]): string {
  const plain = (text: string): string => text.toLowerCase().replace(/[^a-z]/g, '');
  const near = closest(plain(name), names.map(plain));
  const extended = names.find((one) => plain(one).startsWith(plain(name)) || plain(name).startsWith(plain(one)));
  const meant = distance(plain(name), near) <= 2 ? names.find((one) => plain(one) === near) : extended;
  return meant ? `Did you mean ${meant}?` : `There are: ${names.join(', ')}.`;
}

/** As seconds, these are the years 2001 to 2286. As milliseconds they are early 1970, which nobody means. */
export function checkTime(warn: Warn, what: string, time: number | undefined): void {
  if (time === undefined || time < 1e9 || time >= 1e10) return;
  warn(`${what} lies in early 1970, so it looks like seconds. Times are in milliseconds: multiply it by 1000.`);
}

const MOST_WARNINGS = 1_000;

/** Gives each message once. */
export function once(warn: Warn): Warn {
  const given = new Set<string>();
  return (message) => {
    if (given.has(message) || given.size >= MOST_WARNINGS) return;
    given.add(message);
    warn(message);
  };
}
