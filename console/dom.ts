/** Strings only ever become text nodes here, and the page's policy forbids every way of parsing one as markup. */
export type Child = Node | string;
type Attributes = Readonly<Record<string, string | number>>;

function fill<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

export function html<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: keyof SVGElementTagNameMap, attributes: Attributes, ...children: Child[]): SVGElement {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

export function byId<E extends Element = HTMLElement>(id: string): E {
  const element = document.querySelector<E>(`#${id}`);
  if (!element) throw new Error(`The page has no #${id}.`);
  return element;
}

/** Replaces only what differs, so that a refresh keeps the focus, the selection and an open menu. */
export function patch(parent: Element, wanted: readonly Element[]): void {
  const present = [...parent.children];
  for (const [index, next] of wanted.entries()) {
    const old = present[index];
    if (!old) parent.append(next);
    else if (old.tagName === 'TR' && old.className === next.className) patch(old, [...next.children]);
    else if (!old.isEqualNode(next)) old.replaceWith(next);
  }
  for (const old of present.slice(wanted.length)) old.remove();
}

export function listPartitions(select: HTMLSelectElement, none: string, count: number): void {
  const numbered = Array.from({ length: count }, (_, value) => html('option', { value }, `Partition ${value}`));
  patch(select, [html('option', { value: '' }, none), ...numbered]);
}
