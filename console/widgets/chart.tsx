import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import { formatShort } from '../format.ts';
import type { Sample } from '../status/rates.ts';
import { RATE_HELP } from './figures.tsx';
import { useSession } from './hooks.ts';

const HEIGHT = 130;
const LEAST_SPAN_SECONDS = 30;
/** A line across a longer pause would pass for a measurement. */
const GAP_MS = 20_000;

const clockTime = (seconds: number): string => new Date(seconds * 1000).toLocaleTimeString('en-GB');

/** The rate of one topic, or of all, since the page was opened. It is dashed where some partitions are unknown. */
export function RateChart({ topicId }: { topicId: string }): VNode {
  const { history } = useSession().status;
  const frame = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const [pointedAt, setPointedAt] = useState<number>();

  useEffect(() => {
    const element = frame.current!;
    const made = (plot.current = new uPlot(optionsFor(element, setPointedAt), [[], [], []], element));
    const resizing = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    const [scheme, redraw] = [matchMedia('(prefers-color-scheme: dark)'), (): void => made.redraw()];
    scheme.addEventListener('change', redraw);
    return () => {
      scheme.removeEventListener('change', redraw);
      resizing.disconnect();
      made.destroy();
    };
  }, []);
  useEffect(() => plot.current?.setData(seriesOf(history, topicId)), [history, topicId]);

  const pointed = history.find(({ at }) => at / 1000 === pointedAt)?.rates.get(topicId);
  const reading = pointed && `${pointed.complete ? '' : 'at least '}${formatShort(pointed.known)}`;
  const peak = Math.max(0, ...history.map(({ rates }) => rates.get(topicId)?.known ?? 0));
  return (
    <figure>
      <figcaption title={RATE_HELP}>Records a second{reading && `: ${reading} at ${clockTime(pointedAt!)}`}</figcaption>
      <div ref={frame} class="chart" role="img" aria-label={`A chart whose peak is ${formatShort(peak)}`} />
    </figure>
  );
}

function seriesOf(history: readonly Sample[], topicId: string): uPlot.AlignedData {
  const rates = history.map(({ at, rates }, index) =>
    at - (history[index - 1]?.at ?? at) > GAP_MS ? undefined : rates.get(topicId),
  );
  return [
    history.map(({ at }) => at / 1000),
    rates.map((rate) => (rate?.complete ? rate.known : null)),
    rates.map((rate) => (rate && !rate.complete && rate.known > 0 ? rate.known : null)),
  ];
}

function optionsFor(element: HTMLElement, onPoint: (seconds: number | undefined) => void): uPlot.Options {
  // Looked up at each drawing, so that the chart follows a change between light and dark.
  const colour = (name: string) => (): string => getComputedStyle(element).getPropertyValue(name);
  const axis = { stroke: colour('--faint'), ticks: { show: false }, font: '11px system-ui, sans-serif' };
  const line = { width: 2, points: { show: false } };
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [8, 26, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    scales: {
      x: { range: ({ data: [times] }) => spanOf(times[0] ?? 0, times[times.length - 1] ?? 0) },
      y: { range: (_, _least, most) => [0, 1.1 * Math.max(1, most ?? 0)] },
    },
    axes: [
      { ...axis, size: 24, space: 90, grid: { show: false }, values: (_, splits) => splits.map(clockTime) },
      {
        ...axis,
        size: 44,
        grid: { stroke: colour('--line'), width: 1 },
        values: (_, splits) => splits.map(formatShort),
      },
    ],
    series: [
      {},
      { ...line, stroke: colour('--accent'), fill: colour('--tint') },
      { ...line, stroke: colour('--warn'), dash: [5, 5] },
    ],
    hooks: { setCursor: [({ cursor: { idx }, data }) => onPoint(typeof idx === 'number' ? data[0][idx] : undefined)] },
  };
}

function spanOf(first: number, last: number): [number, number] {
  return [Math.min(first, last - LEAST_SPAN_SECONDS), last];
}
