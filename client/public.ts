/// <reference lib="esnext.disposable" preserve="true" />
// What both entries export. All of it must keep working forever.
export { LogtopicError } from '../protocol/errors.ts';
export type { ErrorCode } from '../protocol/errors.ts';
export type { Codec } from '../protocol/codecs.ts';
export type { PartitionDescription, RecoverOptions, RecoveryPlan, TopicDescription } from './admin.ts';
export type { Client, Whoami } from './client.ts';
export type { ConsumedBatch, ConsumedRecord } from './consumed-batch.ts';
export type { ConsumeOptions, Consumer } from './consumer.ts';
export type { TokenSource } from './credentials.ts';
export type { GroupAdmin, GroupDescription, GroupReset, GroupSummary, ResetTarget } from './group-admin.ts';
export type { Committable, GroupConsumer, PartitionRef } from './group-consumer.ts';
export type { GroupConsumeOptions } from './group-options.ts';
export type { GroupPartition } from './group-tenure.ts';
export type { Acknowledgement } from './outgoing-batch.ts';
export type { Skipped } from './partition-reader.ts';
export type { Position } from './position.ts';
export type { Producer, ProducerOptions, ProducerRecord, SendOptions } from './producer.ts';
export type { Table, TableOptions } from './table.ts';
export type { WorkContext, WorkHandler, WorkOptions } from './work/options.ts';
export type { Worker } from './work/worker.ts';
