// Preloaded into brokers. SIGUSR2 puts the wall clock 8 days ahead, or back where it belongs.
import process from 'node:process';

const real = Date.now;
let aheadMs = 0;
Date.now = () => real() + aheadMs;
process.on('SIGUSR2', () => (aheadMs = aheadMs ? 0 : 8 * 86_400_000));
