import { parentPort } from 'node:worker_threads';
import { scanWhole } from './batch-scan.ts';
import type { Scan } from './batch-scan.ts';

const port = parentPort!;

port.on('message', (scan: Scan) => {
  const scanned = scanWhole(scan);
  const { value } = scanned;
  const bytes = value instanceof Uint8Array ? value : value && 'bytes' in value ? value.bytes : undefined;
  const ownsBuffer = bytes !== undefined && bytes.length === bytes.buffer.byteLength;
  port.postMessage(scanned, ownsBuffer ? [bytes.buffer as ArrayBuffer] : []);
});
