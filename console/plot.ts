import { byId, svg } from './dom.ts';
import { formatSeconds, formatShort } from './format.ts';
import { axisTop, WINDOW_MS } from './throughput.ts';
import type { Sample } from './throughput.ts';

const MARGIN = { left: 40, right: 6, top: 6, bottom: 20 };
/** The plot widens its span as samples come, so that it is not nearly empty for minutes. */
const SPANS_MS = [30_000, 60_000, 120_000, WINDOW_MS];

export class Plot {
  readonly #element = byId<SVGSVGElement>('plot');
  readonly #caption = byId('plot-caption');
  #samples: readonly Sample[] = [];
  #pointerX: number | undefined;

  constructor(signal: AbortSignal) {
    const point = (event?: PointerEvent): void => {
      this.#pointerX = event && event.clientX - this.#element.getBoundingClientRect().left;
      this.show(this.#samples);
    };
    this.#element.addEventListener('pointermove', point, { signal });
    this.#element.addEventListener('pointerleave', () => point(), { signal });
    addEventListener('resize', () => point(), { signal });
    this.show([]);
  }

  show(samples: readonly Sample[]): void {
    this.#samples = samples;
    const { width, height } = this.#element.getBoundingClientRect();
    const [left, right, floor] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
    const now = samples.at(-1)?.at ?? 0;
    const spanMs = SPANS_MS.find((ms) => ms >= now - (samples[0]?.at ?? 0)) ?? WINDOW_MS;
    const top = axisTop(Math.max(0, ...samples.map(({ rate }) => rate ?? 0)));
    const x = (at: number): number => right - ((now - at) / spanMs) * (right - left);
    const y = (rate: number): number => floor - (rate / top) * (floor - MARGIN.top);

    const axes = [0, top / 2, top].flatMap((rate) => [
      svg('line', { class: 'grid', x1: left, x2: right, y1: y(rate), y2: y(rate) }),
      svg('text', { x: left - 8, y: y(rate) + 4, 'text-anchor': 'end' }, formatShort(rate)),
    ]);
    axes.push(svg('text', { x: left, y: height - 3 }, `${formatSeconds(spanMs / 1000)} ago`));
    axes.push(svg('text', { x: right, y: height - 3, 'text-anchor': 'end' }, 'now'));

    const runs = runsOf(samples);
    const curves = runs.flatMap((run) => {
      const line = `M${run.map(({ at, rate }) => `${x(at)},${y(rate)}`).join('L')}`;
      return [
        svg('path', { class: 'area', d: `${line}V${floor}H${x(run[0]!.at)}Z` }),
        svg('path', { class: 'line', d: line }),
      ];
    });

    const distance = ({ at }: Sample): number => Math.abs(x(at) - (this.#pointerX ?? right));
    const [marked] = runs.flat().sort((a, b) => distance(a) - distance(b));
    const marks = marked ? [svg('circle', { cx: x(marked.at), cy: y(marked.rate), r: 4.5 })] : [];
    this.#element.replaceChildren(...axes, ...curves, ...marks);
    this.#caption.textContent =
      marked && this.#pointerX !== undefined
        ? `${formatShort(marked.rate)} a second, ${formatSeconds((now - marked.at) / 1000)} ago`
        : 'records written each second';
  }
}

/** The stretches between unknown rates. */
function runsOf(samples: readonly Sample[]): { at: number; rate: number }[][] {
  const runs: { at: number; rate: number }[][] = [[]];
  for (const { at, rate } of samples) {
    if (rate === null) runs.push([]);
    else runs.at(-1)!.push({ at, rate });
  }
  return runs.filter((run) => run.length > 0);
}
