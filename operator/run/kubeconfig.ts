import { inClusterAccess } from '../../kube/api.ts';
import type { ApiAccess } from '../../kube/api.ts';
import { choose } from '../../kube/kubeconfig/choose.ts';
import type { Choice } from '../../kube/kubeconfig/choose.ts';
import { invalid, loadKubeconfig } from '../../kube/kubeconfig/files.ts';
import { signIn } from '../../kube/kubeconfig/sign-in.ts';

/** The file that is named, or else `undefined` in a pod. Never `~/.kube/config`: that may be production. */
export function loadKubeConfig(file: string | undefined): Choice | undefined {
  if (file) return choose(loadKubeconfig(file, {}), {}, {});
  if (process.env.KUBERNETES_SERVICE_HOST) return undefined;
  throw invalid('This is not a pod, so name the cluster to manage with --kubeconfig.');
}

/** Without a choice, the pod's service account. */
export function accessOf(choice: Choice | undefined): ApiAccess {
  return choice ? signIn(choice, process.env) : inClusterAccess();
}
