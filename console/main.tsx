import { render } from 'preact';
import { address, amend, readAddress } from './address.ts';
import { startSession } from './session/session.ts';
import { setToken } from './session/token.ts';
import { App } from './views/app.tsx';

/** Browsers send a fragment to nobody, but would bookmark it, so a token is taken out. Says if there was one. */
function followAddress(): boolean {
  readAddress();
  const { token, ...rest } = address.value;
  if (token === undefined) return false;
  amend(rest);
  setToken(token);
  return true;
}

addEventListener('hashchange', () => followAddress() && startSession());
followAddress();
startSession();
render(<App />, document.querySelector('#app')!);
