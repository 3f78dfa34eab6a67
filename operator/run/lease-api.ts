import type { V1Lease } from '@kubernetes/client-node';
import { statusOf } from '../../kube/api.ts';
import type { KubeApi, Method } from '../../kube/api.ts';
import { messageOf } from '../../protocol/errors.ts';
import type { LeaseOptions } from './lease.ts';

/** The calls that a Lease makes, over the operator's own connections and credentials. */
export function leaseApi(api: KubeApi): LeaseOptions['api'] {
  const call = (method: Method, namespace: string, name?: string, lease?: V1Lease): Promise<V1Lease> => {
    const path = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases${name ? `/${name}` : ''}`;
    return api.call<V1Lease>(method, path, { body: lease }).catch((cause: unknown) => {
      throw Object.assign(new Error(messageOf(cause), { cause }), { code: statusOf(cause) });
    });
  };
  return {
    readNamespacedLease: ({ namespace, name }) => call('GET', namespace, name),
    createNamespacedLease: ({ namespace, body }) => call('POST', namespace, undefined, body),
    replaceNamespacedLease: ({ namespace, name, body }) => call('PUT', namespace, name, body),
  };
}
