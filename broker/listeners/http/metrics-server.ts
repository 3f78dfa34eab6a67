import { createServer } from 'node:http';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { toLogtopicError } from '../../../protocol/errors.ts';
import { shareDescriptors } from '../../system/descriptors.ts';
import { descriptorLimit } from '../../system/libc.ts';
import { listenOn } from '../../net/acceptor.ts';
import { respondText, statusOf } from './responses.ts';
import { LIMITS } from '../../net/limits.ts';
import type { Metrics, Observed } from '../../metrics/metrics.ts';
import type { OriginPolicy } from './origins.ts';

const NOT_FOUND = 'This is the metrics port of a logtopic broker: try /metrics, /healthz or /readyz.';

interface Options {
  readonly host: string;
  readonly port: number;
  readonly origins: OriginPolicy;
  readonly metrics: Metrics;
  readonly observe: () => Promise<Observed>;
  /** Why the broker is not ready, if it is not. */
  readonly unready: () => string | undefined;
}

export async function startMetricsServer(options: Options): Promise<{ port: number; close(): Promise<void> }> {
  const { handshakeMs } = LIMITS;
  const server = createServer({ headersTimeout: handshakeMs, requestTimeout: handshakeMs }, (request, response) => {
    answer(options, request, response).catch((cause) => {
      const error = toLogtopicError(cause);
      respondText(response, statusOf(error), error.message);
    });
  });
  server.maxConnections = shareDescriptors(descriptorLimit()).probes;
  const port = await listenOn(server, options.host, options.port, '--metrics-port');
  // Failing to accept one connection, for lack of descriptors, is no reason to stop.
  server.on('error', () => {});
  return { port, close: () => new Promise((resolve) => server.close(() => resolve()).closeAllConnections()) };
}

async function answer(options: Options, request: IncomingMessage, response: ServerResponse): Promise<void> {
  options.origins.check(request.headers);
  switch (request.url?.split('?', 1)[0]) {
    case '/metrics': {
      const text = await options.metrics.render(await options.observe());
      response.writeHead(200, { 'content-type': options.metrics.contentType }).end(text);
      return;
    }
    // It asks only that the event loop turns: a restart would not shorten a recovery, or bring back a peer.
    case '/healthz':
      return respondText(response, 200, 'ok');
    case '/readyz': {
      const why = options.unready();
      return respondText(response, why === undefined ? 200 : 503, why ?? 'ok');
    }
    default:
      return respondText(response, 404, NOT_FOUND);
  }
}
