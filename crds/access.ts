/** Who may do what, with every default resolved. It is plain JSON, and brokers read it with no schema library. */

/** Those that `access.grants` can give, which are all that release 0.1.0 knows. */
export const DECLARED_RIGHTS = ['produce', 'consume', 'admin'] as const;
export const RIGHTS = [...DECLARED_RIGHTS, 'manage'] as const;
export type Right = (typeof RIGHTS)[number];

export interface Permit {
  /** Absent: every topic of the broker set. */
  readonly topic?: string | undefined;
  /** It reaches created topics only, and a last `*` in `topic` stands for any ending. */
  readonly created?: boolean | undefined;
  readonly can: readonly Right[];
  /** The groups as which it may consume; a last `*` stands for any ending. Absent: any group. */
  readonly groups?: readonly string[] | undefined;
  /** Likewise, the transactional ids with which it may produce. */
  readonly transactionalIds?: readonly string[] | undefined;
}

export interface Grant extends Permit {
  readonly topic: string;
  /** `serviceaccount:NAMESPACE/NAME`, `user:NAME` or `usergroup:NAME`. */
  readonly to: string;
}

/** For each identity on each broker. What is absent is not limited, except for the connections. */
export interface Quota {
  /** A name such as `token:orders`; a last `*` stands for any ending. Absent: anyone. */
  readonly identity?: string | undefined;
  readonly writeBytesPerSecond?: number | undefined;
  readonly readBytesPerSecond?: number | undefined;
  readonly connections?: number | undefined;
}

export interface OidcProvider {
  readonly issuer: string;
  readonly audience: string;
  readonly userClaim: string;
  readonly groupsClaim: string;
  /** In PEM, where the provider's certificate is not from a public CA. */
  readonly ca?: string | undefined;
}

/** Which topics programs may create. */
export interface CreationPolicy {
  /** The LogTopic that says so. Absent where nothing is declared, and so programs may change any topic. */
  readonly host?: string | undefined;
  /** A last `*` stands for any ending. */
  readonly names: readonly string[];
  readonly maxTopics: number;
  readonly maxPartitions: number;
  /** The fewest that a created topic gets. */
  readonly replicas: number;
  readonly brokers: number;
  /** For all created topics together, on one broker. */
  readonly sharedBytes?: number | undefined;
  readonly cacheBytes: number;
  readonly grants: readonly Grant[];
}

/** Where Kafka's clients outside the cluster reach the brokers. */
export interface ExternalAddress {
  readonly host: string;
  /** By broker. */
  readonly ports: readonly number[];
}

/** All that a broker set needs to know about access, less the secrets. */
export interface AccessPolicy {
  readonly grants: readonly Grant[];
  readonly quotas: readonly Quota[];
  readonly oidc?: OidcProvider | undefined;
  readonly origins: readonly string[];
  readonly hosts: readonly string[];
  readonly createdTopics?: CreationPolicy | undefined;
  readonly external?: ExternalAddress | undefined;
}

export function matchesPattern(pattern: string, name: string): boolean {
  return pattern.endsWith('*') ? name.startsWith(pattern.slice(0, -1)) : pattern === name;
}

export const NO_GRANTS: AccessPolicy = { grants: [], quotas: [], origins: [], hosts: [] };

/** Tokens name the broker set that they are for, so that one set cannot use what it was shown at another. */
export function audienceOf(namespace: string, set: string): string {
  return `logtopic/${namespace}/${set}`;
}

export const LOCAL_AUDIENCE = 'logtopic/local';

/** The Secret that holds a broker set's signing keys, under `KEYS_ENTRY`. */
export function keysSecretName(set: string): string {
  return `${set}-broker-keys`;
}

export const KEYS_ENTRY = 'keys.json';

/** The ConfigMap that a set's brokers watch. It holds a `PublishedAccess` under `ACCESS_ENTRY`. */
export function accessMapName(set: string): string {
  return `${set}-brokers`;
}

export const ACCESS_ENTRY = 'access.json';

export interface PublishedAccess extends AccessPolicy {
  /** Brokers may not watch Secrets, so these tell them when to read theirs again. */
  readonly keyIds: readonly string[];
  readonly tls?: PublishedTls | undefined;
}

export interface PublishedTls {
  readonly secret: string;
  readonly digest: string;
  /** Of a Secret that someone else keeps, its `tls.crt`: the operator still knows the brokers if that is spoilt. */
  readonly chain?: string | undefined;
  /** A name in the certificate, if it lacks those of the Services. */
  readonly serverName?: string | undefined;
}

/** The name of one broker's pod, or with `*` of any. */
export function brokerHost(namespace: string, set: string, pod: string): string {
  return `${pod}.${set}-brokers.${namespace}.svc`;
}

/** Every name that a set's Services and pods have inside a cluster. */
export function setHosts(namespace: string, set: string): string[] {
  const suffixes = ['', `.${namespace}`, `.${namespace}.svc`, `.${namespace}.svc.cluster.local`];
  const services = [set, `${set}-brokers`].flatMap((name) => suffixes.map((suffix) => name + suffix));
  // TLS libraries refuse a wildcard that has only one label after it.
  return [...services, ...suffixes.slice(1).map((suffix) => `*.${set}-brokers${suffix}`)];
}
