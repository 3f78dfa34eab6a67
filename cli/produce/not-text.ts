import { badInput } from './format.ts';

/** By their first bytes, in hex. */
const SIGNATURES = [
  [/^1f8b08/, 'compressed with gzip. Pipe it through: gzip -dc'],
  [/^28b52ffd/, 'compressed with zstd. Pipe it through: zstd -dc'],
  [/^504b0304/, 'a zip archive or a spreadsheet. Unpack it, or save it as text'],
  [/^(fffe0000|0000feff)/, 'UTF-32. Pipe it through: iconv -f UTF-32 -t UTF-8'],
] as const;

/** Keeps what would be stored as garbage out of a topic. It only refuses, and never chooses how input is read. */
export function refuseIfNotText(head: Buffer, markedAs: string | null): void {
  const known = SIGNATURES.find(([signature]) => signature.test(head.toString('hex', 0, 4)));
  if (known) throw badInput(`It is ${known[1]}`);
  if (markedAs?.startsWith('utf-16')) return;
  // Mostly-ASCII text in UTF-16 has a zero in every other byte.
  const pairs = Math.min(head.length, 512) >> 1;
  const zeros = [0, 0];
  for (let at = 0; at < 2 * pairs; at++) if (head[at] === 0) zeros[at % 2]!++;
  if (pairs < 2 || Math.min(...zeros) > 0 || Math.max(...zeros) <= pairs * 0.7) return;
  const name = zeros[0] === 0 ? 'UTF-16LE' : 'UTF-16BE';
  throw badInput(
    `It looks like ${name} with no byte order mark. Pipe it through: iconv -f ${name} -t UTF-8 ` +
      `(or add --raw to store the bytes as they are)`,
  );
}
