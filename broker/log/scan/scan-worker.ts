import { parentPort } from 'node:worker_threads';
import { Attribute, attributes } from '../../../protocol/records/batch.ts';
import { CODECS } from '../../../protocol/codecs/codecs.ts';
import { collectGarbage } from '../../system/collect-garbage.ts';
import { scanWhole } from './batch-scan.ts';
import type { Scan } from './batch-scan.ts';

const COLLECT_AFTER_BYTES = 16 * 1024 * 1024;

const port = parentPort!;
let garbageBytes = 0;

port.on('message', (scan: Scan) => {
  const scanned = scanWhole(scan);
  const { value } = scanned;
  const bytes = value instanceof Uint8Array ? value : value && 'bytes' in value ? value.bytes : undefined;
  const ownsBuffer = bytes !== undefined && bytes.length === bytes.buffer.byteLength;
  const answer = (): void => port.postMessage(scanned, ownsBuffer ? [bytes.buffer as ArrayBuffer] : []);
  garbageBytes += scan.bytes.length + scanned.inflatedBytes;
  if (garbageBytes < COLLECT_AFTER_BYTES) return answer();
  garbageBytes = 0;
  collectGarbage();
  // zstd keeps its buffer for the next batch, and would lose it below.
  if (CODECS[attributes(scan.bytes) & Attribute.codec] === 'zstd') return answer();
  // A codec's native buffer is freed only in the turn after a second collection, which the next job would put off.
  setImmediate(() => {
    collectGarbage();
    setImmediate(() => setImmediate(answer));
  });
});
