import type { IncomingMessage, ServerResponse } from 'node:http';
import { respondText } from './responses.ts';
import type { Backend } from '../authenticated-session.ts';

/**
 * Answers if the request is a load balancer's probe, and says whether it was. Probes carry no token and any `Host`,
 * so the answer says nothing but yes or no.
 */
export function serveHealth(
  { url = '', method }: IncomingMessage,
  response: ServerResponse,
  backend: Backend | undefined,
): boolean {
  const path = url.split('?', 1)[0];
  if ((path !== '/healthz' && path !== '/readyz') || (method !== 'GET' && method !== 'HEAD')) return false;
  const ok = backend !== undefined && (path === '/healthz' || backend.ready());
  respondText(response, ok ? 200 : 503, ok ? 'ok' : 'unavailable');
  return true;
}
