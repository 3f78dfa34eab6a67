/// <reference lib="esnext.disposable" preserve="true" />
// What both entries export. All of it must keep working forever.
export { LogtopicError } from '../protocol/errors.ts';
export type { ErrorCode } from '../protocol/errors.ts';
export type { Codec } from '../protocol/codecs/codecs.ts';
export type { PartitionDescription, RecoverOptions, RecoveryPlan, TopicDescription } from './admin.ts';
export type { Client, Whoami } from './client.ts';
export type { ConsumedBatch, ConsumedRecord } from './consumer/consumed-batch.ts';
export type { ConsumeOptions, Consumer } from './consumer/consumer.ts';
export type { TokenSource } from './transport/credentials.ts';
export type { GroupAdmin, GroupDescription, GroupReset, GroupSummary, ResetTarget } from './group/admin.ts';
export type { Committable, GroupConsumer, PartitionRef } from './group/group-consumer.ts';
export type { GroupConsumeOptions } from './group/options.ts';
export type { GroupPartition } from './group/owned-partition.ts';
export type { Acknowledgement } from './producer/outgoing-batch.ts';
export type { Skipped } from './consumer/partition-reader.ts';
export type { Position } from './consumer/position.ts';
export type { ProducerOptions, SendOptions } from './producer/options.ts';
export type { Producer } from './producer/producer.ts';
export type { ProducerRecord } from './producer/record.ts';
export type { Table, TableOptions } from './consumer/table.ts';
export type { ChangeOptions, TopicAdmin, TopicSettings, TopicSummary, Trimmed, TrimOptions } from './topics.ts';
export type { Transaction } from './transaction/transaction.ts';
export type { TransactionOptions } from './transaction/transactions.ts';
export type { WorkContext, WorkHandler, WorkOptions } from './work/options.ts';
export type { Worker } from './work/worker.ts';
