import { statusOf } from '../../kube/api.ts';
import type { KubeApi } from '../../kube/api.ts';

/** Whether the cluster gives each pod a user and a group, and refuses any others. OpenShift does. */
export async function assignsUserIds(api: KubeApi, signal?: AbortSignal): Promise<boolean> {
  try {
    // The list of groups, unlike the group itself, is there while OpenShift's own API server is down.
    const { groups } = await api.call<{ groups: { name: string }[] }>('GET', '/apis', { signal });
    return groups.some(({ name }) => name === 'security.openshift.io');
  } catch (error) {
    if (statusOf(error) === 403) return false;
    throw error;
  }
}
