import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { KubernetesStore } from '../../broker/store/kubernetes.ts';
import { API_VERSION, partitionObjectName, SET_LABEL } from '../../crds/names.ts';
import type { PartitionSpec } from '../../crds/partition.ts';
import { KubeApi } from '../../kube/api.ts';
import { KubeClient } from '../../kube/client.ts';
import { pathOf } from '../../kube/kinds.ts';
import { signInByFileOrPod } from '../../kube/kubeconfig/sign-in.ts';
import { storeContract } from '../broker/store/contract.ts';
import { specOf, statusOf } from '../support/partitions.ts';
import { api, Namespace, operator } from './support/cluster.ts';

beforeAll(() => operator.install());

function storeOf(namespace: Namespace, set: string) {
  const nameOf = (spec: PartitionSpec) => partitionObjectName(set, spec);
  return {
    connect() {
      const own = new KubeApi(signInByFileOrPod(process.env.KUBECONFIG));
      onTestFinished(() => own.close());
      return Promise.resolve(
        new KubernetesStore({ kube: new KubeClient(own, namespace.name), set, onWatchError: console.error }),
      );
    },
    async apply(spec: PartitionSpec) {
      const metadata = { name: nameOf(spec), labels: { [SET_LABEL]: set } };
      const body = { apiVersion: API_VERSION, kind: 'LogPartition', metadata, spec };
      if ((await namespace.names('LogPartition')).includes(metadata.name)) {
        await api.call('PATCH', pathOf('LogPartition', namespace.name, metadata.name), { body });
      } else {
        await api.call('POST', pathOf('LogPartition', namespace.name), { body });
      }
    },
    async remove(spec: PartitionSpec) {
      await api.call('DELETE', pathOf('LogPartition', namespace.name, nameOf(spec)));
    },
  };
}

describe('the Kubernetes store', () => {
  storeContract(async () => storeOf(await Namespace.make(), 'orders'));

  test('two broker sets of one namespace each see only their own partitions and offsets', async () => {
    const namespace = await Namespace.make();
    const [ours, theirs] = [storeOf(namespace, 'orders'), storeOf(namespace, 'audit')];
    await ours.apply(specOf({ topic: '__consumer_offsets', topicId: 'ours' }));
    await theirs.apply(specOf({ topic: '__consumer_offsets', topicId: 'theirs' }));
    await theirs.apply(specOf({ topic: 'audit' }));
    const store = await ours.connect();
    expect((await store.read('__consumer_offsets-0'))?.spec.topicId).toBe('ours');
    expect(await store.read('audit-0')).toBeUndefined();
  });

  test('a hundred swaps at once all land', async () => {
    const subject = storeOf(await Namespace.make(), 'orders');
    const specs = Array.from({ length: 100 }, (_, partition) => specOf({ partitions: 100, partition }));
    await Promise.all(specs.map((spec) => subject.apply(spec)));
    const store = await subject.connect();
    const seen = await Promise.all(specs.map(({ partition }) => store.read(`orders-${partition}`)));
    const swapped = await Promise.all(seen.map((one) => store.swap(one!, statusOf())));
    expect(swapped.map((one) => one?.status)).toEqual(specs.map(() => statusOf()));
  });
});
