import type { PartitionDescription } from '../client/admin.ts';
import { sum } from '../util/collections.ts';
import { byId, html, patch } from './dom.ts';
import { formatCount, formatShort } from './format.ts';
import type { Throughput } from './throughput.ts';

export function showPartitions(partitions: readonly PartitionDescription[], { rates, samples }: Throughput): void {
  const rows = partitions.flatMap((partition, index) => rowsOf(partition, rates[index]));
  patch(byId('partitions'), rows);

  const down = sum(partitions, ({ endOffset }) => Number(endOffset === null));
  const replicaCount = sum(partitions, ({ replicas }) => replicas.length);
  const inSync = sum(partitions, ({ replicas, inSync }) => replicas.filter((broker) => inSync.includes(broker)).length);
  const kept = down > 0 ? null : sum(partitions, ({ startOffset, endOffset }) => endOffset! - startOffset!);
  const [state, tone] =
    down > 0 ? ['Unavailable', 'bad'] : inSync < replicaCount ? ['Degraded', 'warn'] : ['Healthy', 'good'];
  patch(byId('figures'), [
    figure('State', state, tone),
    figure('Records a second', formatShort(samples.at(-1)?.rate)),
    figure('Offsets kept', formatShort(kept)),
    figure('Replicas in sync', `${inSync} of ${replicaCount}`),
  ]);
}

function figure(name: string, value: string, tone = ''): HTMLElement {
  return html('div', {}, html('dt', {}, name), html('dd', { class: tone }, value));
}

function rowsOf(description: PartitionDescription, rate: number | null | undefined): HTMLElement[] {
  const { partition, leader, epoch, replicas, inSync, startOffset, endOffset, problem } = description;
  const chips = replicas.map((broker) => {
    const [kind, says] =
      broker === leader ? ['leader', 'leads'] : inSync.includes(broker) ? ['', 'is in sync'] : ['behind', 'is behind'];
    return html('span', { class: `chip ${kind}`, title: `Broker ${broker} ${says}` }, String(broker));
  });
  const numbers = [formatCount(startOffset), formatCount(endOffset), formatShort(rate)];
  const row = html(
    'tr',
    {},
    html('td', {}, String(partition)),
    html('td', {}, ...chips),
    html('td', { class: 'number wide' }, String(epoch)),
    ...numbers.map((text) => html('td', { class: 'number' }, text)),
  );
  return problem ? [row, html('tr', {}, html('td', { class: 'bad', colspan: 6 }, problem))] : [row];
}
