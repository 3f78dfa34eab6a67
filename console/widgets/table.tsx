import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { address, amend, hrefOf } from '../address.ts';
import { formatCount } from '../format.ts';
import { useCell } from './hooks.ts';

const PAGE_ROWS = 100;

export interface Column<T> {
  readonly name: string;
  readonly cell: (item: T) => ComponentChildren;
  /** `number` aligns it, and `wide` leaves it out on a phone. */
  readonly class?: string;
  readonly help?: string;
}

interface TableProps<T> {
  readonly label: string;
  readonly columns: readonly Column<T>[];
  readonly items: readonly T[];
  readonly keyOf: (item: T) => string | number;
  readonly empty?: string | undefined;
  /** For a view's main table, whose page is in the address. */
  readonly addressed?: boolean;
}

export function Table<T>({ label, columns, items, keyOf, empty, addressed }: TableProps<T>): VNode {
  const here = useCell(address);
  const [ownPage, setOwnPage] = useState(1);
  const pages = Math.max(1, Math.ceil(items.length / PAGE_ROWS));
  const page = Math.max(1, Math.min(pages, addressed ? Number.parseInt(here.page ?? '') || 1 : ownPage));
  const first = (page - 1) * PAGE_ROWS;
  const shown = items.slice(first, first + PAGE_ROWS);
  const turn = (text: string, to: number): VNode | null => {
    if (to < 1 || to > pages) return null;
    if (!addressed) return <button onClick={() => setOwnPage(to)}>{text}</button>;
    return (
      <a class="button" href={hrefOf({ ...here, page: String(to) })}>
        {text}
      </a>
    );
  };
  if (items.length === 0) return <p class="note">{empty}</p>;
  return (
    <>
      <div class="scroll" role="group" aria-label={label} tabindex={0}>
        <table aria-label={label}>
          <thead>
            <tr>
              {columns.map((column) => (
                <th scope="col" class={column.class} title={column.help}>
                  {column.name}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {shown.map((item) => (
              <tr key={keyOf(item)}>
                {columns.map((column) => (
                  <td class={column.class}>{column.cell(item)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {pages > 1 && (
        <p class="pager">
          <span>{`${formatCount(first + 1)} to ${formatCount(first + shown.length)} of ${formatCount(items.length)}`}</span>
          {turn('Previous', page - 1)}
          {turn('Next', page + 1)}
        </p>
      )}
    </>
  );
}

/** Keeps its text in the address, from which `matchesFilter` takes it. */
export function Filter({ label }: { label: string }): VNode {
  const here = useCell(address);
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      value={here.filter ?? ''}
      onInput={(event) => amend({ ...here, filter: event.currentTarget.value, page: undefined })}
    />
  );
}

export function matchesFilter(filter: string | undefined, ...names: string[]): boolean {
  const wanted = filter?.trim().toLowerCase() ?? '';
  return names.some((name) => name.toLowerCase().includes(wanted));
}
