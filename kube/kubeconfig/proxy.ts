/** The proxy on the way to a server, chosen as Go's programs choose it. */
import type { Agent, RequestOptions } from 'node:https';
import { BlockList, isIP } from 'node:net';
import { HttpProxyAgent, HttpsProxyAgent } from 'hpagent';
import { SocksProxyAgent } from 'socks-proxy-agent';
import { invalid } from './files.ts';

export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[(.*)\]$/, '$1');
}

/** `given` is a kubeconfig's `proxy-url`, from which nothing is exempt. */
export function proxyFor(server: URL, given: string | undefined, env: NodeJS.ProcessEnv): URL | undefined {
  if (given) return parseProxy(given, "The kubeconfig's proxy-url");
  const variable = server.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  const proxy = env[variable] || env[variable.toLowerCase()];
  const exempt = `127.0.0.0/8,::1,${env.NO_PROXY || env.no_proxy || ''}`.split(',');
  if (!proxy || server.hostname === 'localhost') return undefined;
  if (exempt.some((entry) => exempts(entry.trim().toLowerCase(), server))) return undefined;
  return parseProxy(proxy.includes('://') ? proxy : `http://${proxy}`, variable);
}

/** The message leaves out the text, which may hold a password. */
function parseProxy(text: string, source: string): URL {
  if (URL.canParse(text) && /^(https?|socks5h?):\/\//i.test(text)) return new URL(text);
  throw invalid(`${source} is not a URL that starts with http://, https:// or socks5://.`);
}

/** An entry is `*`, a range, or an address or a domain with an optional port. A leading dot leaves out the domain itself. */
function exempts(entry: string, server: URL): boolean {
  if (entry === '*') return true;
  const host = hostOf(server);
  const [, network, bits] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
  if (network) return contains(network, Number(bits), host);
  const [, name = entry, port] = isIP(entry) ? [] : (/^\[?(.*?)\]?:(\d+)$/.exec(entry) ?? []);
  if (port && port !== (server.port || (server.protocol === 'https:' ? '443' : '80'))) return false;
  if (isIP(name)) return contains(name, isIP(name) === 4 ? 32 : 128, host);
  const domain = name.replace(/^\*\./, '.');
  if (domain === '' || isIP(host)) return false;
  return domain.startsWith('.') ? host.endsWith(domain) : `.${host}`.endsWith(`.${domain}`);
}

function contains(network: string, bits: number, address: string): boolean {
  const version = isIP(network);
  if (version === 0 || version !== isIP(address) || bits > (version === 4 ? 32 : 128)) return false;
  const [list, family] = [new BlockList(), version === 4 ? 'ipv4' : 'ipv6'] as const;
  list.addSubnet(network, bits, family);
  return list.check(address, family);
}

/** `trust` is for a proxy that itself speaks TLS. */
export function agentThrough(proxy: URL, server: URL, trust: Pick<RequestOptions, 'ca' | 'rejectUnauthorized'>): Agent {
  // Go leaves it to a SOCKS proxy to look up the name, which is what the "h" asks for.
  if (proxy.protocol.startsWith('socks')) return new SocksProxyAgent(proxy.href.replace(/^\w+/, 'socks5h'));
  const options = { proxy, proxyRequestOptions: trust as object, keepAlive: true, timeout: 60_000 };
  const agent = server.protocol === 'https:' ? new HttpsProxyAgent(options) : new HttpProxyAgent(options);
  // The library would name an IPv6 address to the proxy without its brackets.
  const dialer = agent as unknown as { createConnection: (options: object, done: unknown) => unknown };
  const dial = dialer.createConnection.bind(agent);
  dialer.createConnection = (request, done) => dial({ ...request, host: server.hostname }, done);
  return agent as Agent;
}
