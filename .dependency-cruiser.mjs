/** What each folder may import besides itself, `util` and `protocol`. Folders under `broker` may also use `broker/system`. */
const LAYERS = {
  'protocol/': [],
  'client/': [],
  'crds/': [],
  'kube/': ['crds/'],
  'access/': ['crds/'],
  'broker/system/': [],
  'broker/log/': [],
  'broker/store/': ['crds/', 'kube/'],
  'broker/partition/': ['broker/log/', 'broker/store/'],
  'broker/archive/': ['broker/log/', 'crds/partition'],
  'broker/replication/': ['broker/(log|store|partition|archive)/', 'crds/partition'],
  'broker/replication/rules/': ['broker/(log|store)/', 'broker/partition/refusals'],
  'broker/coordination/': ['broker/partition/', 'crds/partition'],
  'broker/coordination/replicated-map/': ['broker/partition/'],
  'broker/service/': [
    'broker/(log|store|partition|replication|coordination)/',
    'crds/(partition|access|resolve|created/)',
    'access/',
  ],
  'broker/net/': ['client/transport/node-trust'],
  'broker/metrics/': [],
  'broker/listeners/': ['broker/(net|metrics|service)/', 'client/'],
  'broker/(local/|pod/|[^/]+$)': ['broker/', 'client/', 'crds/', 'access/', 'kube/'],
  'operator/': ['crds/', 'kube/', 'access/', 'client/'],
  'console/': ['client/'],
};

const layerRules = Object.entries(LAYERS).map(([folder, allowed]) => {
  const paths = [folder, 'util/', 'protocol/', ...allowed, ...(folder.startsWith('broker/') ? ['broker/system/'] : [])];
  return {
    name: `imports-of-${folder}`,
    severity: 'error',
    from: { path: `^${folder}` },
    to: { dependencyTypes: ['local'], pathNot: paths.map((path) => `^${path}`) },
  };
});

export default {
  forbidden: [
    ...layerRules,
    {
      name: 'no-cycles',
      comment: 'Type imports count too. Move what both modules need into a third.',
      severity: 'error',
      from: {},
      to: { circular: true },
    },
    {
      name: 'heavy-kubernetes-client',
      comment: 'It takes a second and 100 MiB to load, which no broker or application should pay.',
      severity: 'error',
      from: { pathNot: '^kube/lease' },
      to: { path: '@kubernetes/client-node', dependencyTypesNot: ['type-only'] },
    },
    {
      name: 'brokers-stay-light',
      comment: 'The lease loads the Kubernetes library, and a kubeconfig needs parsers and proxies.',
      severity: 'error',
      from: { path: '^(broker/|kube/(?!lease|kubeconfig/))' },
      to: { path: '^kube/(lease|kubeconfig/)' },
    },
    {
      name: 'protocol-loads-in-a-browser',
      severity: 'error',
      from: { path: '^(protocol|util)/', pathNot: '^protocol/native/node' },
      to: { dependencyTypes: ['core'] },
    },
    {
      name: 'no-dev-dependency-at-run-time',
      comment: 'The console is built with its libraries inside it.',
      severity: 'error',
      from: { pathNot: '^(crds/generate|cli/packaging/|console/)' },
      to: { dependencyTypes: ['npm-dev'], dependencyTypesNot: ['type-only'], pathNot: '@types/' },
    },
  ],
  options: {
    doNotFollow: { path: 'node_modules|^dist/' },
    tsPreCompilationDeps: true,
    enhancedResolveOptions: {
      exportsFields: ['exports'],
      conditionNames: ['logtopic-source', 'import', 'node', 'default'],
    },
  },
};
