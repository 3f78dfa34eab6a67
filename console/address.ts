/** All that chooses what is shown lies in the address's fragment, so links can be shared and Back works. */
import { Cell } from './cell.ts';

export type Address = Readonly<Record<string, string | undefined>>;

export const address = new Cell<Address>({});

export function hrefOf(to: Address): string {
  const given = Object.entries(to).filter((field): field is [string, string] => Boolean(field[1]));
  return `#${new URLSearchParams(given)}`;
}

export function navigate(to: Address): void {
  if (hrefOf(to) !== hrefOf(address.value)) history.pushState(null, '', hrefOf(to));
  readAddress();
}

/** For a change that is not worth a step of Back. */
export function amend(to: Address): void {
  history.replaceState(null, '', hrefOf(to));
  readAddress();
}

export function readAddress(): void {
  address.set(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
}
