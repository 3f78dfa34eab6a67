/** By suite and reason, the tests that pass on Kafka and not here. */
export const EXPECTED: Record<string, Record<string, string[]>> = {};
