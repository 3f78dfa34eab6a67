import * as z from 'zod';
import { GROUP, VERSION } from './names.ts';
import { partitionSpecSchema, partitionStatusSchema } from './partition-schema.ts';
import { toJsonSchema } from './schema-parts.ts';
import type { JsonSchema } from './schema-parts.ts';
import { topicSpecSchema, topicStatusSchema } from './topic-schema.ts';

export interface Definition {
  readonly kind: string;
  readonly plural: string;
  readonly schema: JsonSchema;
  /** The CustomResourceDefinition. */
  readonly manifest: { metadata: object };
}

/** A column with `wide` shows only under `-o wide`. */
function column(name: string, type: string, jsonPath: string, wide = false): object {
  return { name, type, jsonPath, ...(wide && { priority: 1 }) };
}

function define(kind: string, shortName: string, root: z.ZodType, subresources: object, columns: object[]): Definition {
  const singular = kind.toLowerCase();
  const plural = `${singular}s`;
  const schema = toJsonSchema(root);
  const version = {
    name: VERSION,
    served: true,
    storage: true,
    subresources: { status: {}, ...subresources },
    additionalPrinterColumns: [...columns, column('Age', 'date', '.metadata.creationTimestamp')],
    schema: { openAPIV3Schema: schema },
  };
  const manifest = {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${GROUP}` },
    spec: {
      group: GROUP,
      scope: 'Namespaced',
      names: { kind, plural, singular, shortNames: [shortName] },
      versions: [version],
    },
  };
  return { kind, plural, schema, manifest };
}

const ready = '.status.conditions[?(@.type=="Ready")]';

export const definitions: readonly Definition[] = [
  define(
    'LogTopic',
    'lt',
    z
      .object({
        spec: topicSpecSchema.prefault({}),
        // Tools that compare generations must not take a topic that nobody has looked at yet for a finished one.
        status: topicStatusSchema.meta({ default: { observedGeneration: 0 } }).optional(),
      })
      .describe('A replicated log of records, and the brokers that serve it.'),
    {
      scale: {
        specReplicasPath: '.spec.brokers.count',
        statusReplicasPath: '.status.brokers',
        labelSelectorPath: '.status.selector',
      },
    },
    [
      column('Ready', 'string', `${ready}.status`),
      column('State', 'string', '.status.state'),
      column('Partitions', 'integer', '.spec.partitions'),
      column('Brokers', 'integer', '.status.brokers'),
      column('In-Sync', 'string', '.status.observed.inSync'),
      column('Write-Rate', 'string', '.status.observed.writeRate'),
      column('Size', 'string', '.status.observed.size'),
      column('Topic', 'string', '.spec.topicName'),
      column('Lag', 'integer', '.status.observed.worstLag', true),
      column('Disk', 'string', '.status.sizing.disk', true),
      column('Memory', 'string', '.status.sizing.memory', true),
      column('Host', 'string', '.spec.hostedBy', true),
      column('Endpoint', 'string', '.status.endpoint', true),
      column('Message', 'string', '.status.message', true),
    ],
  ),
  define(
    'LogPartition',
    'lp',
    z
      .object({ spec: partitionSpecSchema, status: partitionStatusSchema.optional() })
      .describe('One partition of a LogTopic: its brokers, its leader, and which replicas are in sync.'),
    {},
    [
      column('Topic', 'string', '.spec.topic'),
      column('Partition', 'integer', '.spec.partition'),
      column('Leader', 'integer', '.status.leader'),
      column('In-Sync', 'string', '.status.inSyncBrokers'),
      column('Epoch', 'integer', '.status.epoch'),
      column('Replicas', 'string', '.spec.replicas', true),
    ],
  ),
];
