import { LogtopicError } from '../../protocol/errors.ts';
import type { ConsumedRecord } from '../consumer/consumed-batch.ts';
import type { StandardSchema } from './options.ts';

/** Makes `record.json()` give the schema's output. Gives the reason if the value is not JSON or does not fit. */
export async function applySchema(schema: StandardSchema, record: ConsumedRecord): Promise<unknown> {
  // An earlier attempt may have changed the output that it was given.
  Reflect.deleteProperty(record, 'json');
  let json: unknown;
  try {
    json = record.json();
  } catch (error) {
    return error;
  }
  const result = await schema['~standard'].validate(json);
  if (!result.issues) {
    Object.defineProperty(record, 'json', { value: () => result.value, configurable: true });
    return undefined;
  }
  const issues = result.issues.map(({ message, path = [] }) => {
    const field = path.map((step) => String(typeof step === 'object' ? step.key : step)).join('.');
    return field === '' ? message : `${field}: ${message}`;
  });
  return new LogtopicError('INVALID_RECORD', `The value does not fit the schema. ${issues.join('; ')}`);
}
