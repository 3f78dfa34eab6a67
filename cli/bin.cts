#!/usr/bin/env node
// CommonJS, because loading the first ES module starts the thread pool, and its size limits how many syncs overlap.
process.env.UV_THREADPOOL_SIZE ??= '16';
// The build makes this from main.ts, after the compiler has run.
const bundled = '../bundle/main.js';
void import(bundled);
