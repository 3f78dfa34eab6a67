import { expect, test } from 'vitest';
import { listSegments, scanSegment, verifyLog } from '../../../../broker/log/directory/offline.ts';
import { concat } from '../../../../protocol/bytes.ts';
import { fileOf, LOG_PATH, simulated } from '../support.ts';

test(
  'verifies a whole log with progress, and changes nothing',
  simulated({}, async (rig) => {
    await rig.fill(25);
    await rig.directory.close();
    rig.volume.counters.changes = 0;
    let progress = 0;
    const report = await verifyLog(rig.disk, LOG_PATH, (bytes) => (progress += bytes));
    expect(report).toEqual({
      startOffset: 0,
      endOffset: 25,
      segments: 3,
      bytes: 2500,
      records: 25,
      damage: [],
      notes: [],
    });
    expect([progress, rig.volume.counters.changes]).toEqual([2500, 0]);
    expect((await listSegments(rig.disk, LOG_PATH)).at(-1)).toEqual({ baseOffset: 20, path: fileOf(20), size: 500 });
  }),
);

test(
  'tells damage from what a broker mends by itself',
  simulated({}, async (rig) => {
    await rig.fill(35);
    await rig.directory.close();
    rig.volume.flipBit(fileOf(0), 390);
    await rig.remove(fileOf(10), fileOf(20, 'index'));
    rig.edit(fileOf(30), (bytes) => concat([bytes, new Uint8Array(70)]));
    expect(await verifyLog(rig.disk, LOG_PATH)).toMatchObject({
      damage: [
        { path: fileOf(0), position: 300, from: 3, to: 4, reason: expect.stringContaining('CRC') },
        { path: fileOf(10), from: 10, to: 20, reason: 'the file is missing' },
      ],
      notes: [
        { path: fileOf(20), note: expect.stringContaining('indexes') },
        { path: fileOf(30), note: expect.stringContaining('70 bytes, from offset 35') },
      ],
    });
  }),
);

test(
  'scans a segment past its damage',
  simulated({}, async (rig) => {
    await rig.fill(13);
    rig.volume.flipBit(fileOf(10), 109);
    const items = [];
    for await (const { kind, position } of scanSegment(rig.disk, fileOf(10))) items.push(`${kind} at ${position}`);
    expect(items).toEqual(['batch at 0', 'damage at 100', 'batch at 200']);
  }),
);
