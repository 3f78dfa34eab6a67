/** Twelve letters and digits. */
export function randomId(random: () => number): string {
  const half = (): string =>
    Math.floor(random() * 36 ** 6)
      .toString(36)
      .padStart(6, '0');
  return half() + half();
}
