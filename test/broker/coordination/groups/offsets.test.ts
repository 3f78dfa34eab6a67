import { describe, expect, test } from 'vitest';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { endOffset, stampBaseOffset } from '../../../../protocol/records/batch.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';
import type { GroupTarget } from '../../../../protocol/messages/group.ts';
import { decodeRecords } from '../../../../protocol/records/records.ts';
import { Member, Rig } from './rig.ts';

const DAY_MS = 86_400_000;

/** A group that has committed offset 40 everywhere, and has no members. */
async function idle(options = {}) {
  const rig = new Rig();
  const broker = await rig.takeOver();
  const member = await new Member(broker, 'a', options).beat();
  await member.commit(member.grants, 40);
  await member.disconnect();
  return { rig, broker };
}

function plant(rig: Rig, key: string, value: object) {
  const batch = buildBatch([{ key, value: JSON.stringify(value) }]);
  stampBaseOffset(batch, 0, endOffset(rig.batches.at(-1)!));
  rig.batches.push(batch);
}

describe('offsets', () => {
  test('stay while their group is idle for months', async () => {
    const { rig } = await idle();
    await rig.clock.advance(90 * DAY_MS);
    expect(await (await rig.takeOver()).offsets()).toEqual([40, 40, 40, 40]);
  });

  test('expire where that was asked for, counting across coordinators, but never under a member', async () => {
    const options = { expireAfterMs: 5_000 };
    const { rig, broker } = await idle(options);
    await rig.clock.advance(4_000);
    const back = await new Member(broker, 'b', options).beat();
    await rig.clock.advance(4_000);
    await back.disconnect();
    await rig.clock.advance(4_000);
    const next = await rig.takeOver();
    expect(await next.offsets()).toEqual([40, 40, 40, 40]);
    await rig.clock.advance(1_000);
    await expect(next.offsets()).rejects.toMatchObject({ code: 'UNKNOWN_GROUP' });
  });

  test.each([
    { name: 'the last coordinator was behind', before: -8 * DAY_MS, after: 8 * DAY_MS },
    { name: 'the next is ahead', before: 0, after: 8 * DAY_MS },
    { name: 'the next is behind', before: 0, after: -8 * DAY_MS },
  ])('expire neither early nor late when $name', async ({ before, after }) => {
    const options = { expireAfterMs: DAY_MS };
    const { rig, broker } = await idle(options);
    rig.clock.wallShiftMs += before;
    await (await new Member(broker, 'b', options).beat()).disconnect();
    await rig.clock.advance(DAY_MS / 2);
    rig.clock.wallShiftMs += after;
    const next = await rig.takeOver();
    await rig.clock.advance(DAY_MS / 2 - 1);
    expect(await next.offsets()).toEqual([40, 40, 40, 40]);
    await rig.clock.advance(1);
    await expect(next.offsets()).rejects.toMatchObject({ code: 'UNKNOWN_GROUP' });
  });

  test('wait their whole time again after a coordinator of the first release, whose date may be wrong', async () => {
    const { rig } = await idle();
    plant(rig, '["group","billing"]', { kind: 'logtopic', expireAfterMs: 5_000, emptySince: 1, emptyForMs: 4_000 });
    const next = await rig.takeOver();
    await rig.clock.advance(4_999);
    expect(await next.offsets()).toEqual([40, 40, 40, 40]);
    await rig.clock.advance(1);
    await expect(next.offsets()).rejects.toMatchObject({ code: 'UNKNOWN_GROUP' });
  });

  test('wait a month for a deleted topic to come back, whatever the date says', async () => {
    const { rig } = await idle();
    const orders = rig.topics.get('orders')!;
    for (let absence = 0; absence < 2; absence++) {
      rig.topics.delete('orders');
      rig.clock.wallShiftMs += 400 * DAY_MS;
      await rig.clock.advance(29 * DAY_MS);
      rig.topics.set('orders', orders);
      await rig.clock.advance(DAY_MS);
    }
    expect(await (await rig.takeOver()).offsets()).toEqual([40, 40, 40, 40]);

    rig.topics.delete('orders');
    await rig.clock.advance(20 * DAY_MS);
    const broker = await rig.takeOver();
    await rig.clock.advance(11 * DAY_MS);
    expect(await broker.offsets()).toEqual([]);
  });

  test('are not acknowledged while the log refuses them, and nothing is lost when it recovers', async () => {
    const rig = new Rig();
    const member = await new Member(await rig.takeOver(), 'a').beat();
    rig.refusal = () => new LogtopicError('NOT_ENOUGH_REPLICAS', 'Too few.');
    await expect(member.commit(member.grants, 20)).rejects.toMatchObject({ code: 'NOT_ENOUGH_REPLICAS' });
    rig.refusal = undefined;
    await Promise.all([member.commit(member.grants.slice(2), 30), rig.clock.advance(1_000)]);
    expect(await (await rig.takeOver()).offsets()).toEqual([20, 20, 30, 30]);
  });
});

describe('a take-over', () => {
  test('reads no more after ten times the commits, and finds keys that were written only once', async () => {
    const mostRead = async (commits: number) => {
      const { rig, broker } = await idle();
      const member = await new Member(broker, 'b', { group: 'busy' }).beat();
      let most = 0;
      for (let offset = 1; offset <= commits; offset++) {
        await member.commit(member.grants, offset);
        if (offset % 37 !== 0) continue;
        rig.bytesRead = 0;
        member.broker = await rig.takeOver();
        most = Math.max(most, rig.bytesRead);
        expect(await member.broker.offsets('busy')).toEqual(Array(4).fill(offset));
      }
      expect(await member.broker.offsets()).toEqual([40, 40, 40, 40]);
      return most;
    };
    expect(await mostRead(2_000)).toBeLessThan(1.5 * (await mostRead(200)));
  });

  test('finds everything wherever the log ends, in the middle of a snapshot too', async () => {
    const rig = new Rig();
    rig.topics.set('wide', { id: 'id-2', partitions: 450 });
    const broker = await rig.takeOver();
    const targets = [{ topic: 'wide', to: { kind: 'offset', value: 55 } } as const];
    const member = await new Member(broker, 'a').beat();
    for (let i = 0; i < 3; i++) await broker.call('groupReset', { group: 'still', targets });
    const settled = rig.batches.length;
    for (let offset = 0; offset < 16; offset++) await member.commit(member.grants, offset);
    const checkpoints = rig.batches.map((batch) => Buffer.from(decodeRecords(batch).at(-1)!.value!).toString());
    expect(checkpoints.at(-1)).not.toEqual(checkpoints[settled - 1]);

    for (let length = rig.batches.length; length >= settled; length--) {
      rig.batches.length = length;
      expect(await (await rig.takeOver()).offsets('still')).toEqual(Array(450).fill(55));
    }
  });

  test('falls back to older offsets where the log is damaged, and says so', async () => {
    const rig = new Rig();
    const member = await new Member(await rig.takeOver(), 'a').beat();
    await member.commit(member.grants, 20);
    await member.commit(member.grants, 30);
    rig.damaged.add(rig.batches.length - 1);
    expect(await (await rig.takeOver()).offsets()).toEqual([20, 20, 20, 20]);
    expect(rig.errors).toEqual([expect.stringContaining('damaged')]);
  });

  test('refuses a newer format and writes nothing', async () => {
    const { rig } = await idle();
    plant(rig, '["checkpoint"]', { version: 3, from: 0 });
    const length = rig.batches.length;
    const refusal = { code: 'LEADER_NOT_READY', message: expect.stringContaining('format version 3') };
    await expect((await rig.takeOver()).offsets()).rejects.toMatchObject(refusal);
    expect(rig.batches).toHaveLength(length);
  });

  test('carries records that it does not understand into its snapshots', async () => {
    const { rig } = await idle();
    plant(rig, '["later","x"]', { kept: true });
    const length = rig.batches.length;
    const member = await new Member(await rig.takeOver(), 'b').beat();
    for (let offset = 0; offset < 150; offset++) await member.commit(member.grants, offset);
    expect(Buffer.concat(rig.batches.slice(length)).toString()).toContain('{"kept":true}');
  });
});

describe('reset and delete', () => {
  const request = (to: GroupTarget) => ({ group: 'billing', targets: [{ topic: 'orders', partition: 1, to }] });
  const madeAt = new Rig().clock.now();

  test.each<{ target: GroupTarget; to: number; clamped: boolean }>([
    { target: { kind: 'earliest' }, to: 10, clamped: false },
    { target: { kind: 'latest' }, to: 100, clamped: false },
    { target: { kind: 'offset', value: 25 }, to: 25, clamped: false },
    { target: { kind: 'offset', value: 0 }, to: 10, clamped: true },
    { target: { kind: 'offset', value: 101 }, to: 100, clamped: true },
    { target: { kind: 'time', value: madeAt - 30_000 }, to: 70, clamped: false },
    { target: { kind: 'time', value: madeAt + 30_000 }, to: 100, clamped: false },
  ])('a reset to $target.kind gives $to, and its dry run only says so', async ({ target, to, clamped }) => {
    const { rig, broker } = await idle();
    const planned = await broker.call('groupReset', { ...request(target), dryRun: true });
    expect(planned.changes).toMatchObject([{ partition: 1, from: 40, to, clamped }]);
    expect(await broker.call('groupReset', request(target))).toEqual(planned);
    expect(await (await rig.takeOver()).offsets()).toEqual([40, to, 40, 40]);
  });

  test('a reset that names a missing partition changes nothing', async () => {
    const { broker } = await idle();
    const targets = [0, 4].map((partition) => ({ topic: 'orders', partition, to: { kind: 'latest' } as const }));
    const reset = broker.call('groupReset', { group: 'billing', targets });
    await expect(reset).rejects.toMatchObject({ code: 'UNKNOWN_PARTITION' });
    expect(await broker.offsets()).toEqual([40, 40, 40, 40]);
  });

  test('both are refused once a member has joined, even one that came while the reset was being planned', async () => {
    const { broker } = await idle();
    const reset = broker.call('groupReset', request({ kind: 'latest' })).catch((error: unknown) => error);
    await new Member(broker, 'b').beat();
    expect(await reset).toMatchObject({ code: 'GROUP_ACTIVE' });
    await expect(broker.call('groupDelete', { group: 'billing' })).rejects.toMatchObject({ code: 'GROUP_ACTIVE' });
    expect(await broker.offsets()).toEqual([40, 40, 40, 40]);
  });

  test('a deleted group stays deleted, and starts afresh', async () => {
    const { rig, broker } = await idle();
    await broker.call('groupDelete', { group: 'billing' });
    const next = await rig.takeOver();
    expect(await next.call('groupList', {})).toEqual({ groups: [] });
    expect((await new Member(next, 'b').beat()).grants.map(({ offset }) => offset)).toEqual(Array(4).fill(null));
  });
});
