import { expect, test } from 'vitest';
import { World } from './world.ts';

const RESTRICTED = { runAsNonRoot: true, seccompProfile: { type: 'RuntimeDefault' } };

test.each([
  ['by default', false, undefined, { ...RESTRICTED, fsGroup: 1000 }],
  ['where the cluster assigns ids', true, undefined, RESTRICTED],
  ['for a given user', false, { runAsUser: 4000 }, { runAsUser: 4000, fsGroup: 4000 }],
  ['for a given group', false, { runAsUser: 4000, runAsGroup: 50 }, { runAsUser: 4000, runAsGroup: 50, fsGroup: 50 }],
  ['for a given fsGroup', false, { runAsUser: 4000, fsGroup: 7 }, { runAsUser: 4000, fsGroup: 7 }],
  ['for a context that names nobody', false, RESTRICTED, RESTRICTED],
  ['for a given user where the cluster assigns ids', true, { runAsUser: 4000 }, { runAsUser: 4000 }],
])("the pods' security context %s", (_, assignsUserIds, securityContext, expected) => {
  const world = new World().apply('orders', { brokers: { podTemplate: { spec: { securityContext } } } });
  world.overrides = { assignsUserIds };
  const { template } = world.settle().objects.StatefulSet.get('orders')!.spec!;
  expect(template.spec!.securityContext).toEqual(expected);
});

test('every port of the Services states its protocol', () => {
  const { objects } = new World().apply('orders', { brokers: { kafka: true } }).settle();
  const ports = (name: string) =>
    objects.Service.get(name)!.spec!.ports!.map((port) => `${port.name} ${port.appProtocol}`);
  expect(ports('orders')).toEqual(['wire kubernetes.io/ws', 'kafka tcp']);
  expect(ports('orders-brokers')).toEqual(['wire tcp', 'kafka tcp', 'metrics http']);
});
