import * as z from 'zod';
import { DECLARED_RIGHTS, RIGHTS } from './access.ts';
import { count, DNS_NAME, duration, freeForm, LABEL, listedRate, rules, text } from './schema-parts.ts';

export function matching(pattern: string, error: string, max = 253): z.ZodString {
  return z.string().max(max).regex(new RegExp(pattern), { error });
}

function name(description: string): z.ZodString {
  return text(description).min(1).max(253);
}

const grantee = {
  serviceAccount: matching(`^(${LABEL}/)?${DNS_NAME}$`, 'expected NAME or NAMESPACE/NAME', 317)
    .describe("A ServiceAccount: NAME in the topic's namespace, or NAMESPACE/NAME.")
    .optional(),
  user: name('A user of the OIDC provider.').optional(),
  userGroup: name('Every user whom the OIDC provider lists in this group.').optional(),
};

const oneGrantee = rules({
  rule: '[has(self.serviceAccount), has(self.user), has(self.userGroup)].exists_one(given, given)',
  message: 'a grant names exactly one of serviceAccount, user and userGroup',
});

const groups = z
  .array(z.string().min(1).max(250))
  .max(100)
  .describe('The consumer groups as which it may consume; a last * stands for any ending. Default: any.')
  .optional();

const transactionalIds = z
  .array(z.string().min(1).max(250))
  .max(100)
  .describe('The transactional ids with which it may produce; a last * stands for any ending. Default: any.')
  .optional();

function rightsAmong<const T extends readonly string[]>(rights: T): z.ZodArray<z.ZodEnum<{ [K in T[number]]: K }>> {
  return z.array(z.enum(rights)).min(1).max(rights.length).describe('What it may do. No right includes another.');
}

const grant = z.object({ ...grantee, can: rightsAmong(DECLARED_RIGHTS), groups, transactionalIds }).meta(oneGrantee);

export const topicPatterns = z
  .array(matching('^([a-zA-Z0-9._-]+\\*?|\\*)$', 'expected a topic name, which may end in *', 250))
  .min(1)
  .max(100);

export const createdGrant = z
  .object({
    ...grantee,
    can: rightsAmong(RIGHTS),
    topics: topicPatterns.describe('On which; a last * stands for any ending. Default: all of names.').optional(),
    groups,
    transactionalIds,
  })
  .meta(oneGrantee);

const oidc = z.object({
  issuer: matching(
    '^(https://[^/?#\\s]+|http://(localhost|127\\.0\\.0\\.1)(:[0-9]+)?)(/[^?#\\s]*)?$',
    'expected an https URL',
    2000,
  ).describe("The provider's URL, exactly as its tokens give it in iss."),
  audience: name('What its tokens must have in aud: as a rule, the client id.'),
  userClaim: name('The claim that names the user. Default: sub.').optional(),
  groupsClaim: name("The claim that lists the user's groups. Default: groups.").optional(),
  ca: text("The CA of the provider's certificate, in PEM. Default: the public ones.").max(65_536).optional(),
});

const tls = z.object({
  enabled: z.boolean().describe('Whether clients and replicas must use TLS.'),
  secretName: matching(`^${DNS_NAME}$`, 'expected the name of a Secret')
    .describe('A Secret of type kubernetes.io/tls, as cert-manager writes it. Default: the operator makes a CA.')
    .optional(),
  lifetime: duration(
    "Of the operator's certificates, from 1m to 365d. Each is renewed with a third left. Default: 90d.",
  ).optional(),
});

const quota = z
  .object({
    identity: text('Such as token:orders, serviceaccount:shop/billing or user:*. Default: each identity.')
      .min(1)
      .max(340),
    writeRate: listedRate('Bytes a second that it may produce. Default: no limit.'),
    readRate: listedRate('Bytes a second that it may consume. Default: no limit.'),
    connections: count('Connections that it may have open. Default: 5000.', 1, 10_000),
  })
  .partial();

const networkPolicy = z.object({
  enabled: z.boolean().describe('Whether to make a NetworkPolicy for the brokers.'),
  from: z
    .array(freeForm("A peer, as in a NetworkPolicy's ingress rule."))
    .max(100)
    .describe("Who may connect, beside the brokers and the operator. Default: the pods of the topic's namespace.")
    .optional(),
});

export const accessSchema = z
  .object({
    grants: z.array(grant).max(200).describe('Who may use this topic, beside the holders of its own tokens.'),
    keys: z
      .array(matching(`^${LABEL}$`, 'expected lower-case letters, digits and dashes', 40))
      .min(1)
      .max(16)
      .describe(
        'Names of the signing keys. Add one at the end to rotate; remove one to end its tokens. Default: [initial].',
      ),
    oidc: oidc.describe('An OpenID Connect provider whose users can be granted rights.'),
    tls: tls.describe('Encryption, for clients and between replicas. Default: none.'),
    origins: z
      .array(
        matching(
          '^https?://[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]{1,4}|:[1-5][0-9]{4}|:6[0-4][0-9]{3})?$',
          'expected an origin, like https://app.example.com',
          300,
        ),
      )
      .max(100)
      .describe('Web pages that may connect, such as https://app.example.com, beside those on localhost.'),
    hosts: z
      .array(matching(`^${DNS_NAME}$`, 'expected a host name, like orders.example.com'))
      .max(100)
      .describe("Names under which the brokers are reached, such as an Ingress's, beside those of their Services."),
    quotas: z
      .array(quota)
      .max(100)
      .describe('Limits for each identity on each broker. The first entry that matches and states a limit sets it.'),
    networkPolicy: networkPolicy.describe('Keeps other pods from reaching the brokers at all.'),
  })
  .partial();

export type AccessSpec = z.input<typeof accessSchema>;
