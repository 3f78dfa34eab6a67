import type { VNode } from 'preact';
import { formatCount } from '../../format.ts';
import type { Excerpt } from '../../records/row.ts';
import { indentJson, textOf, visible } from '../../records/text.ts';

interface Props {
  readonly of: Excerpt | null;
  /** Without this, it is shown on one line. */
  readonly layout?: 'lines' | 'json';
}

/** A key or a value, as text. */
export function Contents({ of, layout }: Props): VNode {
  if (of === null || of.sizeBytes === 0) return <span class="tag">{of ? 'empty' : 'null'}</span>;
  const { text, binary } = textOf(of);
  const clipped = of.bytes.length < of.sizeBytes;
  const laidOut = (layout === 'json' && !binary && !clipped && indentJson(text)) || text;
  return (
    <>
      {binary && <span class="tag">hex</span>}
      {/* Isolated, so that right-to-left text in it cannot reorder what stands beside it. */}
      <bdi>{visible(laidOut, layout ? '\n\t' : '')}</bdi>
      {clipped && <span class="tag">{layout ? `cut short: ${formatCount(of.sizeBytes)} bytes in all` : '…'}</span>}
    </>
  );
}
