import type { V1Secret } from '@kubernetes/client-node';
import { statusOf } from '../../kube/api.ts';
import type { KubeApi } from '../../kube/api.ts';
import { pathOf } from '../objects.ts';
import type { Secrets } from '../plan/access/secrets.ts';
import { inParallel } from './writer.ts';

/** By name, afresh for each pass: the operator may neither list nor watch Secrets, and keeps none. */
export async function readSecrets(api: KubeApi, namespace: string, names: readonly string[]): Promise<Secrets> {
  const secrets = new Map<string, V1Secret>();
  await inParallel(names, async (name) => {
    try {
      secrets.set(name, await api.call<V1Secret>('GET', pathOf('Secret', namespace, name)));
    } catch (error) {
      if (statusOf(error) !== 404) throw error;
    }
  });
  return secrets;
}
