export type Logger = Record<'debug' | 'info' | 'warn', (fields: object, message: string) => void>;
