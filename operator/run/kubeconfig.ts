import type { RequestOptions } from 'node:https';
import { KubeConfig } from '@kubernetes/client-node';
import type { ApiAccess } from '../../kube/api.ts';
import { LogtopicError } from '../../protocol/errors.ts';

/** The file that is named, or else the pod's service account. Never `~/.kube/config`: that may be production. */
export function loadKubeConfig(file: string | undefined): KubeConfig {
  const config = new KubeConfig();
  if (file) config.loadFromFile(file);
  else if (process.env.KUBERNETES_SERVICE_HOST) config.loadFromCluster();
  else throw new LogtopicError('INVALID_CONFIG', 'This is not a pod, so name the cluster to manage with --kubeconfig.');
  return config;
}

/** The library's ways of signing in, over connections of our own: its own are never reused. */
export function accessOf(config: KubeConfig): ApiAccess {
  const cluster = config.getCurrentCluster();
  if (!cluster) throw new LogtopicError('INVALID_CONFIG', 'The kubeconfig has no current context. Set one.');
  return {
    server: cluster.server.replace(/\/$/, ''),
    async credentials() {
      const options: RequestOptions = {};
      await config.applyToHTTPSOptions(options);
      if (!cluster.proxyUrl) delete options.agent;
      return options;
    },
  };
}
