import { X509Certificate } from 'node:crypto';
import { expect, test } from 'vitest';
import type { TopicSpec } from '../../../crds/topic-schema.ts';
import { DAY } from '../../../crds/units.ts';
import { judgeCertificate } from '../../../operator/plan/access/given-certificate.ts';
import { acmeAuthority } from '../../support/acme.ts';

const now = Date.now();
const { root, intermediate, issue } = await acmeAuthority(now);
const INTERNAL = ['orders.shop.svc', '*.orders-brokers.shop.svc'];
const [internal, open] = [await issue(INTERNAL), await issue(['a.example.com', 'b.example.com'])];
const judge = (entries: Record<string, string>, spec: TopicSpec = {}) =>
  judgeCertificate(entries, { namespace: 'shop', set: 'orders', owners: [] }, spec, now);

test.each([
  ['missing', {}, intermediate],
  ['empty', { 'ca.crt': '' }, intermediate],
  ['blank', { 'ca.crt': '\n' }, intermediate],
  ['an intermediate', { 'ca.crt': intermediate }, intermediate],
  ['the root', { 'ca.crt': root }, root],
])('clients are given a CA that they can use when ca.crt is %s', (_, more, ca) => {
  expect(judge({ ...internal, ...more })).toEqual({ ca, serverName: undefined });
});

test.each([{}, { 'ca.crt': intermediate }])('clients are tied to no intermediate of a public CA', (more) => {
  const identity = { namespace: 'shop', set: 'orders', owners: [] };
  const judged = judgeCertificate({ ...open, ...more }, identity, {}, now, () => [new X509Certificate(root)]);
  expect(judged).toEqual({ ca: undefined, serverName: 'a.example.com' });
});

test('a certificate with only public names is checked under one of them', async () => {
  expect(judge(open)).toMatchObject({ serverName: 'a.example.com' });
  const hosts = ['c.example.com', 'b.example.com'];
  expect(judge(open, { access: { hosts } })).toMatchObject({ serverName: 'b.example.com' });
  expect(judge(await issue(['*.example.com']))).toMatchObject({ serverName: 'orders.example.com' });
});

test('what is really wrong is named', async () => {
  const [other, lapsed] = [await acmeAuthority(now), await acmeAuthority(now, -1000)];
  const leafOnly = internal['tls.crt'].replace(intermediate, '');
  expect([
    judge({ ...internal, 'tls.key': open['tls.key'] }),
    judge({ ...internal, 'ca.crt': 'none' }),
    judge({ ...internal, 'ca.crt': other.root }),
    judge({ ...internal, 'tls.crt': leafOnly, 'ca.crt': root }),
    judge(await issue(INTERNAL, DAY, now - 2 * DAY)),
    judge(await issue(INTERNAL, DAY, now + DAY)),
    judge(await lapsed.issue(INTERNAL)),
    judge(await issue(['audit.shop.svc', '*.audit-brokers.shop.svc'])),
    judge(await issue(['10.0.0.1'])),
    judge(open, { brokers: { kafka: true } }),
  ]).toEqual(
    [
      'its key in tls.key',
      'not a certificate in PEM',
      'did not issue tls.crt',
      'add the intermediate certificates',
      'certificate that expired',
      'not valid before',
      "issuer's own expired",
      'does not cover orders.shop.svc',
      'does not cover orders.shop.svc',
      "Kafka's clients check the name",
    ].map((part) => expect.stringContaining(part)),
  );
});
