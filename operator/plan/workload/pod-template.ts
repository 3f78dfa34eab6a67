import type {
  V1Container,
  V1PodSecurityContext,
  V1PodSpec,
  V1PodTemplateSpec,
  V1ResourceRequirements,
} from '@kubernetes/client-node';
import { KAFKA_PORT, METRICS_PORT, SET_LABEL, WIRE_PORT } from '../../../crds/names.ts';
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import { memoryEnv } from '../../../crds/sizing.ts';
import type { Sizing } from '../../../crds/sizing.ts';
import { millicoresOf, parseSize, toQuantity } from '../../../crds/units.ts';
import type { Quantity } from '../../../crds/units.ts';
import { brokersName, digest, IMAGE, RESTART, SIZED_FOR, TEMPLATE_HASH, VOLUME } from '../../names.ts';
import type { BrokerDefaults, Snapshot } from '../../snapshot.ts';
import { setLabels } from '../steps.ts';

/** What `brokers.podTemplate.spec` may set. Nothing here can change what runs, or with whose rights. */
export const POD_SPEC_FIELDS = [
  'affinity',
  'dnsConfig',
  'imagePullSecrets',
  'nodeSelector',
  'priorityClassName',
  'runtimeClassName',
  'schedulerName',
  'securityContext',
  'terminationGracePeriodSeconds',
  'tolerations',
  'topologySpreadConstraints',
];

const IMAGE_GROUP = 1000;
const SCRAPE = { 'prometheus.io/scrape': 'true', 'prometheus.io/port': String(METRICS_PORT) };

const RESTART_CACHE = { name: 'restart-cache', mountPath: '/run/logtopic' };

export interface PodInput extends BrokerDefaults, Pick<Snapshot, 'namespace' | 'set' | 'assignsUserIds'> {
  readonly host: ResolvedTopic;
  readonly sizing: Sizing;
  /** The last value of the restart annotation. */
  readonly restart: string | undefined;
}

export function toCpuQuantity(millicores: number): string {
  return millicores % 1000 === 0 ? String(millicores / 1000) : `${millicores}m`;
}

function buildResources({ host, sizing }: PodInput): V1ResourceRequirements {
  const limits = host.spec.brokers?.resources?.limits;
  return {
    requests: { cpu: toCpuQuantity(sizing.cpuMillicores), memory: toQuantity(sizing.memoryBytes) },
    limits: {
      memory: toQuantity(limits?.memory === undefined ? sizing.memoryBytes : parseSize(limits.memory)),
      ...(limits?.cpu !== undefined && { cpu: toCpuQuantity(millicoresOf(limits.cpu)) }),
    },
  };
}

function buildContainer({ namespace, set, host, image, imagePullPolicy }: PodInput): V1Container {
  const kafka = host.spec.brokers?.kafka;
  const probe = (path: string): object => ({ httpGet: { path, port: 'metrics' }, timeoutSeconds: 5 });
  return {
    name: 'broker',
    image,
    imagePullPolicy,
    // Nothing here depends on the number of brokers, so scaling restarts none.
    args: [
      'broker',
      `--namespace=${namespace}`,
      `--set=${set}`,
      '--pod=$(POD_NAME)',
      `--claim=${VOLUME}-$(POD_NAME)`,
      `--domain=${brokersName(set)}.${namespace}.svc`,
      '--data=/data',
      ...(kafka ? ['--kafka'] : []),
    ],
    env: [
      { name: 'POD_NAME', valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } },
      { name: 'LOGTOPIC_RESTART_CACHE', value: RESTART_CACHE.mountPath },
    ],
    ports: [
      { name: 'wire', containerPort: WIRE_PORT, protocol: 'TCP' },
      { name: 'metrics', containerPort: METRICS_PORT, protocol: 'TCP' },
      ...(kafka ? [{ name: 'kafka', containerPort: KAFKA_PORT, protocol: 'TCP' }] : []),
    ],
    // /healthz answers during recovery and without the API, so only a process that hangs is ever killed.
    livenessProbe: { ...probe('/healthz'), periodSeconds: 10, failureThreshold: 12 },
    readinessProbe: { ...probe('/readyz'), periodSeconds: 2, failureThreshold: 2 },
    volumeMounts: [{ name: VOLUME, mountPath: '/data' }, RESTART_CACHE],
    terminationMessagePolicy: 'FallbackToLogsOnError',
    securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ['ALL'] } },
  };
}

/**
 * The volume is writable through `fsGroup`. The kubelet applies that to every file at each start of a pod, so what one
 * user id wrote stays writable for the next. `OnRootMismatch` would skip that.
 */
function buildSecurityContext({ host, assignsUserIds }: PodInput): V1PodSecurityContext {
  const given = host.spec.brokers?.podTemplate?.spec?.securityContext as V1PodSecurityContext | undefined;
  const context = given ?? { runAsNonRoot: true, seccompProfile: { type: 'RuntimeDefault' } };
  if (assignsUserIds) return context;
  return { fsGroup: given ? (given.runAsGroup ?? given.runAsUser) : IMAGE_GROUP, ...context };
}

function buildPodSpec(input: PodInput): V1PodSpec {
  const labelSelector = { matchLabels: { [SET_LABEL]: input.set } };
  // Preferences only: a cluster with one node must still run every broker.
  const topologyKeys = ['topology.kubernetes.io/zone', 'kubernetes.io/hostname'];
  return {
    serviceAccountName: brokersName(input.set),
    enableServiceLinks: false,
    terminationGracePeriodSeconds: 60,
    affinity: {
      podAntiAffinity: {
        preferredDuringSchedulingIgnoredDuringExecution: topologyKeys.map((topologyKey) => ({
          weight: 100,
          podAffinityTerm: { topologyKey, labelSelector },
        })),
      },
    },
    topologySpreadConstraints: topologyKeys.map((topologyKey) => ({
      maxSkew: 1,
      topologyKey,
      whenUnsatisfiable: 'ScheduleAnyway',
      labelSelector,
    })),
    ...input.host.spec.brokers?.podTemplate?.spec,
    securityContext: buildSecurityContext(input),
    containers: [buildContainer(input)],
    // In memory, since it holds the set's keys.
    volumes: [{ name: RESTART_CACHE.name, emptyDir: { medium: 'Memory' } }],
  };
}

export function buildPodTemplate(input: PodInput): V1PodTemplateSpec {
  const { set, host, sizing, restart } = input;
  const { podTemplate, resources } = host.spec.brokers ?? {};
  const labels = { ...podTemplate?.metadata?.labels, ...setLabels(set) };
  const annotations = {
    ...(input.scrapeAnnotations && SCRAPE),
    ...podTemplate?.metadata?.annotations,
    ...(restart !== undefined && { [RESTART]: restart }),
  };
  const spec = buildPodSpec(input);
  // Derived resources are left out of the digest, since not every change of them is worth a restart.
  const hash = digest(JSON.stringify([labels, annotations, spec, resources && spelt(resources)], sortKeys));
  const container = spec.containers[0]!;
  const env = [...container.env!, ...Object.entries(memoryEnv(sizing)).map(([name, value]) => ({ name, value }))];
  const sizedFor = `${toQuantity(sizing.memoryBytes)},${toCpuQuantity(sizing.cpuMillicores)}`;
  return {
    metadata: {
      labels,
      annotations: { ...annotations, [IMAGE]: input.image, [TEMPLATE_HASH]: hash, [SIZED_FOR]: sizedFor },
    },
    spec: { ...spec, containers: [{ ...container, env, resources: buildResources(input) }] },
  };
}

/** Each quantity in one spelling, so that writing 1Gi as 1024Mi restarts nothing. */
function spelt(resources: Record<string, { cpu?: Quantity; memory?: Quantity } | undefined>): object {
  const entries = Object.entries(resources).map(([kind, { cpu, memory } = {}]) => [
    kind,
    { cpu: cpu && toCpuQuantity(millicoresOf(cpu)), memory: memory && toQuantity(parseSize(memory)) },
  ]);
  return Object.fromEntries(entries) as object;
}

function sortKeys(_: string, value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}
