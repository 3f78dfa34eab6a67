import { createRequire } from 'node:module';

/**
 * Loads a module on first use, and synchronously, which `import()` cannot do. Bundlers do not follow it, so binaries
 * stay out of an application's bundle. Once that is CommonJS, there is no `import.meta`.
 */
export function load(name: string): unknown {
  return createRequire(typeof __filename === 'string' ? __filename : import.meta.url)(name);
}
