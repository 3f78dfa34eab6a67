import { randomBytes } from 'node:crypto';
import { parseKeyRing } from '#built/access/keys.js';
import { createToken } from '#built/access/tokens.js';
import { connect } from '#built/client/index.js';
import type { Client } from '#built/client/index.js';
import { KEYS_ENTRY, keysSecretName, RIGHTS } from '../../crds/access.ts';
import { KubeApi } from '../../kube/api.ts';
import { KubeClient } from '../../kube/client.ts';
import { entriesOf } from '../../kube/fields.ts';
import { pathOf } from '../../kube/kinds.ts';
import type { Kind, Objects } from '../../kube/kinds.ts';
import { signInByFileOrPod } from '../../kube/kubeconfig/sign-in.ts';
import { until } from '../harness.ts';
import type { Bench } from '../harness.ts';

export interface AppliedTopic {
  readonly api: KubeApi;
  readonly namespace: string;
  /** With every right. */
  readonly client: Client;
  readonly get: <K extends Kind>(kind: K, name: string) => Promise<Objects[K]>;
  readonly isReady: () => Promise<boolean>;
}

/** A LogTopic that is ready, in a namespace of its own on the cluster of `KUBECONFIG`. */
export async function applyTopic(bench: Bench, name: string, spec: object): Promise<AppliedTopic> {
  const api = new KubeApi(signInByFileOrPod(process.env.KUBECONFIG));
  bench.defer(() => api.close());
  const namespace = `logtopic-bench-${randomBytes(3).toString('hex')}`;
  const get: AppliedTopic['get'] = (kind, object) => api.call('GET', pathOf(kind, namespace, object));
  await api.call('POST', '/api/v1/namespaces', { body: { metadata: { name: namespace } } });
  bench.defer(() => api.call('DELETE', `/api/v1/namespaces/${namespace}`));
  bench.defer(() => api.call('DELETE', pathOf('LogTopic', namespace), { timeoutMs: 600_000 }));
  const manifest = { apiVersion: 'logtopic.dev/v1', kind: 'LogTopic', metadata: { name }, spec };
  await new KubeClient(api, namespace).create('LogTopic', manifest);
  const isReady = async (): Promise<boolean> =>
    (await get('LogTopic', name)).status?.conditions?.some((one) => one.type === 'Ready' && one.status === 'True') ??
    false;
  await until('the topic to be ready', isReady, 200);
  const { endpoint } = (await get('LogTopic', name)).status!;
  const ring = parseKeyRing(entriesOf(await get('Secret', keysSecretName(name)))[KEYS_ENTRY]!, 'the Secret');
  const client = connect({ url: endpoint, token: await createToken(ring, { name: 'bench', can: RIGHTS }) });
  bench.defer(() => client.close({ signal: AbortSignal.abort() }));
  return { api, namespace, client, get, isReady };
}
