/** LogTopics as people write them, by who should refuse them. Each is the YAML of a spec, and of more metadata. */
export interface Sample {
  readonly spec?: string;
  readonly name?: string;
  readonly metadata?: string;
  readonly rest?: string;
}

const specs = (...list: string[]): Sample[] => list.map((spec) => ({ spec }));
const rates = (...list: string[]) =>
  list.flatMap((rate) => specs(`access: {quotas: [{writeRate: ${rate}}]}`, `access: {quotas: [{readRate: ${rate}}]}`));
const quotas = (count: number) =>
  `access: {quotas: [${Array(count).fill('{writeRate: 1Mi, readRate: 2048}').join(', ')}]}`;

export const GOOD: Sample[] = [
  ...specs(
    '',
    'partitions: 6, traffic: {writeRate: 2Mi, readers: 0, cacheWindow: 0s}, retention: {time: 1h30m, size: 1G}',
    'retention: {time: forever, size: 7Pi}, cleanup: compact, compaction: {minLag: 0s}',
    'retention: {size: 1_000_000}, maxBatchSize: 1024, segment: {size: 1Gi}',
    'retention: null, storage: {size: 1G, growUpTo: 1000000000}',
    'storage: {guestLimit: 100Gi}, brokers: {replaceAfter: 30m}',
    'replicas: 1, minInSync: 1, brokers: {count: 1, kafka: yes}',
    'brokers: {resources: {requests: {cpu: "1.5", memory: 1Gi}, limits: {cpu: 2}}}',
    'brokers: {podTemplate: {metadata: {labels: {a: b}}, spec: {nodeSelector: {disk: ssd}}}}',
    'hostedBy: host, storage: {onDelete: delete}, access: {grants: [{user: ann, can: [consume]}]}',
    'access: {tls: {enabled: true, secretName: a.b}, hosts: [a.example.com], origins: ["https://a.example.com"]}',
    quotas(100),
    'topicName: _Schemas.v1',
    "createdTopics: {names: ['a-*', b], size: 1Gi, grants: [{serviceAccount: a, can: [manage], topics: ['a-*']}]}",
    'brokers: {external: {type: NodePort, host: nodes.example.com}}, access: {tls: {enabled: true}}',
  ),
  ...rates('1024', '"1024"', '1Ki', '01Ki', '1.024k', '2k', '0.5Mi', '0.002M', '"2e3"', '1G', '1T', '1P', '7Pi'),
  { name: '9.lives-x' },
  { name: 'x'.repeat(200) },
  { metadata: 'namespace: default, labels: {example.com/a_b: "", B: c.D}, annotations: {Example.com/a: any text}' },
  { metadata: 'creationTimestamp: null, finalizers: [example.com/hold]', rest: 'status: {brokers: 3}' },
];

export const REFUSED: Sample[] = [
  ...specs(
    'retension: {}',
    'partitions: 0',
    'partitions: 1.5',
    'partitions: "3"',
    'topicName: a/b',
    'access: {grants: [{serviceAccount: a, can: [manage]}]}',
    'hostedBy: host, createdTopics: {names: [a]}',
    'brokers: {external: {}}',
    'brokers: {external: {type: NodePort}}, access: {tls: {enabled: true}}',
    'replicas: 10',
    'replicas: 2, minInSync: 3',
    'durability: none',
    'brokers: {count: 2}',
    'brokers: {kafka: "true"}',
    'brokers: {resources: {requests: {cpu: 1.5}}}',
    'brokers: {resources: {requests: {memory: 64Mi}}}',
    'brokers: {podTemplate: {metadata: {labels: {a: yes}}}}',
    'traffic: {writeRate: 2MB}',
    'traffic: {writeRate: 0}',
    'traffic: {writeRate: -1}',
    'traffic: {writeRate: 1000.5}',
    'traffic: {writeRate: "0.5"}',
    `traffic: {writeRate: "1.${'0'.repeat(30)}Mi"}`,
    'retention: {size: 7.5Pi}',
    'retention: {time: 7 days}',
    'retention: {time: 0s}',
    'maxBatchSize: 17Mi',
    'maxBatchSize: "1023.5"',
    'storage: {size: 2Gi, growUpTo: 1Gi}',
    'storage: {guestLimit: 0}',
    'brokers: {replaceAfter: 0s}',
    'brokers: {replaceAfter: 30}',
    'hostedBy: host, storage: {guestLimit: 1Gi}',
    'hostedBy: no',
    'hostedBy: host, brokers: {}',
    'hostedBy: host, storage: {className: ""}',
    'hostedBy: host, access: {hosts: []}',
    'access: {grants: [{can: [admin]}]}',
    'access: {grants: [{user: a, userGroup: b, can: [admin]}]}',
    'access: {hosts: [null]}',
    'access: {tls: {}}',
    quotas(101),
  ),
  ...rates('0', '1023', '"1023"', '"1e2"', '1k', '0Mi', '0.5Ki', '2048.5', '1MB'),
  ...['my_topic', 'Orders', 'orders-', 'a..b', 'a.-b', 'off', '123', 'x'.repeat(254)].map((name) => ({ name })),
  ...[
    'namespace: My_Shop',
    'lables: {a: b}',
    'labels: {a: 1}',
    'labels: {a: two words}',
    `labels: {a: ${'x'.repeat(64)}}`,
    'labels: {a/b/c: d}',
    'labels: {Example.com/a: b}',
    'labels: [a]',
    'annotations: {logtopic.dev/paused: true}',
    'annotations: {two words: a}',
    `annotations: {a: ${'x'.repeat(256 * 1024)}}`,
    'finalizers: [two words]',
    'ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: a}]',
  ].map((metadata) => ({ metadata })),
  { rest: 'partitions: 3' },
  { rest: 'status: {colour: red}' },
];

/** The API server stores these, and the operator then says InvalidSpec. */
export const INVALID: Sample[] = [
  ...specs('brokers: {failoverTimeout: 1ms}', 'compaction: {minLag: 2h, maxLag: 1h}'),
  ...rates('0.0001M', '9Pi'),
  { name: 'x'.repeat(250) },
];

export function toYaml({ spec = '', name, metadata = '', rest = '' }: Sample, fallbackName: string) {
  const head = 'apiVersion: logtopic.dev/v1\nkind: LogTopic';
  return `${head}\nmetadata: {name: ${name ?? fallbackName}, ${metadata}}\nspec: {${spec}}\n${rest}\n`;
}
