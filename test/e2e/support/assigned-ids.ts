import { once } from 'node:events';
import { createServer } from 'node:https';
import { connect } from 'node:net';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import type { V1Pod } from '@kubernetes/client-node';
import { issueCa, issueCertificate } from '../../../access/certificates.ts';
import { DAY } from '../../../crds/units.ts';
import { eventually, run } from './cluster.ts';

/** Our own address, as the API server sees it. */
async function ownAddress() {
  const server = new URL(await run('kubectl', ['config', 'view', '--minify', '-o', 'jsonpath={..server}']));
  const socket = connect(Number(server.port || 443), server.hostname);
  await once(socket, 'connect');
  const address = socket.localAddress!;
  socket.destroy();
  return address;
}

function admit({ uid, object: { spec } }: { uid: string; object: V1Pod }, id: number) {
  const contexts = [spec!.securityContext, ...spec!.containers.map(({ securityContext }) => securityContext)];
  const asked = [spec!.securityContext?.fsGroup, ...contexts.map((context) => context?.runAsUser)];
  const fixed = asked.find((one) => one !== undefined && one !== id);
  if (fixed !== undefined) return { uid, allowed: false, status: { message: `${fixed} is not an allowed id` } };
  const value = { ...spec!.securityContext, runAsUser: id, runAsGroup: 0, fsGroup: id };
  const patch = btoa(JSON.stringify([{ op: 'add', path: '/spec/securityContext', value }]));
  return { uid, allowed: true, patchType: 'JSONPatch', patch };
}

/**
 * Makes the cluster admit pods in these namespaces as OpenShift's restricted constraints do: each gets `id` as its
 * user and fsGroup, and one that asks for another is refused. Gives the function that undoes it.
 */
export async function assignIds(id: number, namespaces: string[]) {
  const [address, ca] = [await ownAddress(), await issueCa(Date.now())];
  const server = createServer(await issueCertificate(ca, [address], DAY, Date.now()), (request, response) => {
    void (json(request) as Promise<{ request: Parameters<typeof admit>[0] }>).then((review) => {
      response.setHeader('content-type', 'application/json');
      response.end(JSON.stringify({ ...review, response: admit(review.request, id) }));
    });
  });
  await once(server.listen(0, address), 'listening');
  const group = 'security.openshift.io';
  const items = [
    {
      apiVersion: 'admissionregistration.k8s.io/v1',
      kind: 'MutatingWebhookConfiguration',
      metadata: { name: 'logtopic-e2e' },
      webhooks: [
        {
          name: 'ids.example.com',
          admissionReviewVersions: ['v1'],
          sideEffects: 'None',
          clientConfig: {
            url: `https://${address}:${(server.address() as AddressInfo).port}`,
            caBundle: btoa(ca.cert),
          },
          namespaceSelector: {
            matchExpressions: [{ key: 'kubernetes.io/metadata.name', operator: 'In', values: namespaces }],
          },
          rules: [{ apiGroups: [''], apiVersions: ['v1'], resources: ['pods'], operations: ['CREATE'] }],
        },
      ],
    },
    {
      apiVersion: 'apiextensions.k8s.io/v1',
      kind: 'CustomResourceDefinition',
      metadata: { name: `markers.${group}` },
      spec: {
        group,
        scope: 'Cluster',
        names: { kind: 'Marker', plural: 'markers' },
        versions: [{ name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: { type: 'object' } } }],
      },
    },
  ];
  const manifest = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  const groups = () => run('kubectl', ['get', '--raw', '/apis']);
  await run('kubectl', ['apply', '-f', '-'], manifest);
  await eventually(groups).toContain(group);
  return async () => {
    await run('kubectl', ['delete', '-f', '-'], manifest);
    server.close().closeAllConnections();
    await eventually(groups).not.toContain(group);
  };
}
