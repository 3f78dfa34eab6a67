import type { Goal, Target } from './harness.ts';
import { goalText, round } from './report.ts';
import type { Outcome } from './saved.ts';

const WIDTH = 1000;
const ROW = 20;
const TOP = 84;
const COLUMNS = { label: 16, ratio: 520, goal: 534, verdict: 600 };
/** Where a target is just met, and how wide a doubling is. The axis ends at an eighth and at eight times. */
const AXIS = { x: 815, doubling: 52, doublings: 3 };
const COLOURS = { met: '#1f6fb2', missed: '#c8421b', 'not judged': '#8a8f98' };

const escape = (text: string): string => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
const text = (x: number, y: number, content: string, style = ''): string =>
  `<text x="${x}" y="${y}" ${style}>${escape(content)}</text>`;

/** Right is better, whichever way the goal points. */
function place(ratio: number, goal: Goal): number {
  const margin = Math.log2('atLeast' in goal ? ratio / goal.atLeast : goal.atMost / ratio) || 0;
  return Math.round(AXIS.x + AXIS.doubling * Math.max(-AXIS.doublings, Math.min(AXIS.doublings, margin)));
}

function drawRow({ label, ratio, ratios, goal, met }: Target, judged: boolean, y: number): string {
  const verdict = judged ? (met ? 'met' : 'missed') : 'not judged';
  const fill = `fill="${COLOURS[verdict]}"`;
  const x = Number.isFinite(ratio) ? place(ratio, goal) : AXIS.x;
  const spread = [x, ...ratios.filter(Number.isFinite).map((each) => place(each, goal))];
  return [
    text(COLUMNS.label + 12, y, label),
    text(COLUMNS.ratio, y, round(ratio), 'text-anchor="end" font-weight="bold"'),
    text(COLUMNS.goal, y, goalText(goal)),
    text(COLUMNS.verdict - 8, y, verdict, fill),
    `<rect x="${Math.min(x, AXIS.x)}" y="${y - 10}" width="${Math.abs(x - AXIS.x)}" height="12" ${fill}/>`,
    `<path d="M${Math.min(...spread)} ${y - 4}H${Math.max(...spread)}" stroke="#111" stroke-width="1.5"/>`,
  ].join('');
}

function drawAxis(height: number): string[] {
  return Array.from({ length: 2 * AXIS.doublings + 1 }, (_, index) => {
    const doublings = index - AXIS.doublings;
    const x = AXIS.x + doublings * AXIS.doubling;
    const name = doublings === 0 ? 'target' : `${2 ** Math.abs(doublings)}×`;
    const line = `<path d="M${x} ${TOP - 12}V${height - 10}" stroke="${doublings === 0 ? '#111' : '#dfe2e6'}"/>`;
    return line + text(x, TOP - 18, name, 'text-anchor="middle"');
  });
}

/** A bar for each ratio, from its target to where it stands. */
export function drawChart(outcomes: readonly Outcome[]): string {
  const rows: string[] = [];
  const nextY = (): number => TOP + 6 + ROW * rows.length;
  for (const { title, targets, mode } of outcomes.filter((outcome) => outcome.targets.length > 0)) {
    rows.push(text(COLUMNS.label, nextY(), title, 'font-weight="bold"'));
    for (const target of targets) rows.push(drawRow(target, mode !== 'smoke', nextY()));
  }
  const height = nextY();
  const reach = AXIS.doubling * AXIS.doublings;
  return `${[
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" font-family="sans-serif" font-size="12" fill="#1c1e21">`,
    '<title>Each ratio beside its target</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    text(COLUMNS.label, 26, 'Each ratio beside its target', 'font-size="16" font-weight="bold"'),
    text(COLUMNS.label, 46, 'Bars are ratios of medians, and end at 8×. Black lines span the rounds.'),
    text(COLUMNS.ratio, TOP - 18, 'Ratio', 'text-anchor="end"'),
    text(COLUMNS.goal, TOP - 18, 'Target'),
    text(AXIS.x - reach / 2, 46, 'worse', 'text-anchor="middle"'),
    text(AXIS.x + reach / 2, 46, 'better', 'text-anchor="middle"'),
    ...drawAxis(height),
    ...rows,
    '</svg>',
  ].join('\n')}\n`;
}
