import { within } from '../../util/clock.ts';
import type { Timer } from '../../util/clock.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import type { Transport } from '../../protocol/transport.ts';
import type { ScanAsker } from '../log/scan/scan-scheduler.ts';
import { withRestartCache } from '../store/cached.ts';
import { partitionName } from '../store/store.ts';
import type { PartitionStatus, StoredPartition } from '../store/store.ts';
import { noRestartCache } from '../system/restart-cache.ts';
import type { RestartCache } from '../system/restart-cache.ts';
import { Limiter } from '../../util/limiter.ts';
import { Catalogue } from './replica/catalogue.ts';
import type { Context } from './context.ts';
import { Entry } from './replica/entry.ts';
import { Hosted } from './replica/hosted.ts';
import type { Leader } from './roles/leader.ts';
import type { Leadership, PartitionOffsets, Partitions } from '../partition/leadership.ts';
import { Peers } from './peers/peers.ts';
import { refusals } from '../partition/refusals.ts';
import { newIncarnation } from './rules/replica-state.ts';
import type { Replica } from './replica/replica.ts';
import { holders } from './rules/statuses.ts';
import { Survey } from './roles/survey.ts';

const DEFAULT_TIMEOUT_MS = 2_000;
const TICKS_PER_TIMEOUT = 20;
const DELETE_RETRY_MS = 10_000;
const OPENING_AT_ONCE = 8;
const COPYING_AT_ONCE = 8;

export interface ReplicasOptions extends Pick<
  Context,
  'broker' | 'volumeId' | 'system' | 'meter' | 'store' | 'directory'
> {
  /** Without one, a restart needs the store. */
  readonly restartCache?: RestartCache | undefined;
  readonly transport: Transport;
  /** A base such as `ws://host:9480`. */
  readonly brokerUrl: (broker: number) => string;
}

interface Place {
  readonly topic: string;
  readonly topicId?: string | undefined;
  readonly partition: number;
}

type EstablishedListener = (topic: string, partition: number, leadership: Leadership) => void;

/** One broker's replicas: it watches the store, opens and closes them as assigned, and drives their time. */
export class Replicas implements Partitions {
  readonly #context: Context;
  readonly #catalogue = new Catalogue();
  readonly #hosted = new Map<string, Hosted>();
  /** Directories that are still being closed or deleted. */
  readonly #leaving = new Map<string, Promise<void>>();
  /** When to try again each deletion that failed. */
  readonly #undeleted = new Map<string, number>();
  readonly #listeners: EstablishedListener[] = [];
  readonly #stopWatch: () => void;
  #timer: Timer | undefined;
  #timeoutMs = DEFAULT_TIMEOUT_MS;
  #brokers = new Set<number>();
  #changed = false;
  #listed = false;
  #phase: 'running' | 'retiring' | 'stopped' = 'running';
  #vouched = { listId: '', key: '' };

  constructor({ transport, brokerUrl, restartCache = noRestartCache, ...shared }: ReplicasOptions) {
    const { broker, system, store, directory } = shared;
    const failoverTimeoutMs = (): number => this.#timeoutMs;
    const onRefused = (): void => this.#schedule(0);
    const onTime = directory.clock.heard.bind(directory.clock);
    this.#context = {
      ...shared,
      restartCache,
      peers: new Peers({ broker, clock: system.clock, transport, brokerUrl, failoverTimeoutMs, onRefused, onTime }),
      opening: new Limiter(OPENING_AT_ONCE),
      copying: new Limiter(COPYING_AT_ONCE),
      established: (...event) => this.#listeners.forEach((listener) => listener(...event)),
    };
    this.#stopWatch = withRestartCache(store, restartCache, system).watch({
      changed: (stored) => this.#apply(stored),
      removed: (name) => {
        this.#catalogue.delete(name);
        this.#changed = true;
        this.#release(name);
      },
      listed: () => (this.#listed = true),
    });
    this.#schedule(0);
  }

  /** Until the store has said which partitions there are, no topic may be called unknown. */
  requireListed(): void {
    if (this.#listed) return;
    throw new LogtopicError('STORE_UNAVAILABLE', `Broker ${this.#context.broker} has not listed its partitions yet.`);
  }

  /** Whether every copy that is meant to be in sync here is. One that a move brings or takes away is not waited for. */
  get ready(): boolean {
    const moving = ({ entry }: Hosted): boolean =>
      entry.spec.replicas.some(({ broker, state }) => broker === this.#context.broker && state !== undefined);
    const reached = this.#hosted.size === 0 || this.#context.peers.mutual;
    return (
      this.#listed &&
      this.#phase === 'running' &&
      reached &&
      this.hosted().every((one) => one.replica?.inSync || moving(one))
    );
  }

  /** This broker, and all that hold a copy of anything. */
  get brokers(): number[] {
    this.#takeStock();
    return [...this.#brokers].sort((a, b) => a - b);
  }

  hosted(): Hosted[] {
    return [...this.#hosted.values()];
  }

  topics(): string[] {
    return this.#catalogue.topics();
  }

  topic(name: string): readonly StoredPartition[] | undefined {
    return this.#catalogue.topic(name);
  }

  /** The newest status known here: a replica may have heard of one before the watch has. */
  statusOf({ spec, status }: StoredPartition): PartitionStatus | undefined {
    const own = this.#hosted.get(partitionName(spec.topic, spec.partition))?.replica?.copy.state.status;
    return own && own.revision > (status?.revision ?? 0) ? own : status;
  }

  onEstablished(listener: EstablishedListener): void {
    this.#listeners.push(listener);
  }

  /** Throws unless the partition is assigned to this broker. */
  hostOf(place: Place): Hosted {
    const name = partitionName(place.topic, place.partition);
    const hosted = this.#hosted.get(name);
    if (hosted && (place.topicId ?? hosted.entry.spec.topicId) === hosted.entry.spec.topicId) return hosted;
    this.#find(place);
    throw refusals.notLeader(name, this.#context.broker);
  }

  /** Throws unless this broker has a working copy. */
  replica(place: Place): Replica {
    const hosted = this.hostOf(place);
    if (hosted.replica) return hosted.replica;
    throw refusals.notLeader(hosted.entry.name, this.#context.broker, hosted.problem);
  }

  /** With `epoch`, it must lead in that one or a later one. */
  leadership(place: Place & { readonly epoch?: number | undefined }): Leader {
    const replica = this.replica(place);
    if (replica.leader && replica.leader.epoch >= (place.epoch ?? 0)) return replica.leader;
    throw refusals.notLeader(replica.entry.name, this.#context.broker, replica.problem);
  }

  /** Answers as the leader. */
  async ownOffsets(request: Request<'offsets'>, asker?: ScanAsker): Promise<Reply<'offsets'>> {
    const leader = this.leadership(request);
    if (!leader.established && !request.startOnly)
      throw refusals.notReady(partitionName(request.topic, request.partition));
    const { startOffset, highWatermark: endOffset, sizeBytes } = leader;
    let found: PartitionOffsets['found'];
    if (request.time !== undefined) found = await leader.findTime(request.time, asker);
    else if (request.offset !== undefined) found = await leader.findOffset(request.offset, asker);
    const age = found && request.time === undefined ? leader.ageOf(found) : undefined;
    return { startOffset, endOffset, sizeBytes, found, age };
  }

  offsets(topic: string, partition: number, time?: number): Promise<PartitionOffsets> {
    return this.#askLeader({ topic, partition, time });
  }

  recordAt(topic: string, partition: number, offset: number): Promise<PartitionOffsets> {
    return this.#askLeader({ topic, partition, offset });
  }

  heartbeat({ from, seen }: Request<'heartbeat'>): Reply<'heartbeat'> {
    const { peers, system } = this.#context;
    peers.called(from);
    const now = system.clock.elapsed();
    const leading: { name: string; epoch: number }[] = [];
    for (const [name, { replica }] of this.#hosted) {
      if (replica?.leader?.vouches(now)) leading.push({ name, epoch: replica.leader.epoch });
    }
    const key = JSON.stringify(leading);
    if (key !== this.#vouched.key) this.#vouched = { key, listId: newIncarnation(system.random) };
    const { listId } = this.#vouched;
    const calledBy = peers.callers(now);
    return { listId, calledBy, time: system.clock.now(), leading: seen === listId ? undefined : leading };
  }

  recover(request: Request<'recover'>): Promise<Reply<'recover'>> {
    const entry = new Entry(this.#context.store, this.#find(request), () => undefined);
    const survey = new Survey(this.#context, entry, async (promise) => this.replica(request).standing(promise));
    return survey.recover(request.confirm);
  }

  /** Hands over every lead and leaves every in-sync set, as far as that can be done promptly. */
  async retire(): Promise<void> {
    this.#phase = 'retiring';
    await Promise.all(this.hosted().map(async ({ replica }) => replica?.retire()));
  }

  async stop(): Promise<void> {
    this.#phase = 'stopped';
    this.#stopWatch();
    this.#timer?.cancel();
    for (const name of [...this.#hosted.keys()]) this.#release(name);
    this.#context.peers.close();
    await Promise.all(this.#leaving.values());
  }

  #find({ topic, topicId, partition }: Place): StoredPartition {
    this.requireListed();
    const stored = this.#catalogue.partition(topic, partition);
    const all = this.topic(topic);
    const currentId = (stored ?? all?.[0])?.spec.topicId;
    const name = JSON.stringify(topic);
    if (currentId === undefined) {
      throw new LogtopicError('UNKNOWN_TOPIC', `These brokers have no topic ${name}. Check the name and the address.`);
    }
    if (topicId !== undefined && topicId !== currentId) {
      const message = `Topic ${name} was deleted and made again, so its old offsets mean nothing. Start a new client.`;
      throw new LogtopicError('TOPIC_REPLACED', message, { details: { topicId: currentId } });
    }
    if (stored) return stored;
    const message = `Topic ${name} has no partition ${partition}; its partitions are 0 to ${all!.length - 1}.`;
    throw new LogtopicError('UNKNOWN_PARTITION', message);
  }

  async #askLeader(request: Request<'offsets'>): Promise<PartitionOffsets> {
    const { broker, peers, system } = this.#context;
    const leader = this.statusOf(this.#find(request))?.leader ?? broker;
    if (leader === broker) return this.ownOffsets(request);
    const answer = await within(system.clock, this.#timeoutMs, peers.get(leader).call('offsets', request));
    if (answer) return answer.reply;
    throw new LogtopicError('TIMEOUT', `Broker ${leader} did not answer within ${this.#timeoutMs} ms.`);
  }

  #apply(stored: StoredPartition): void {
    const { spec, status } = stored;
    const { broker, directory } = this.#context;
    const name = partitionName(spec.topic, spec.partition);
    this.#catalogue.set(stored);
    this.#changed = true;
    const assigned = spec.replicas.find((replica) => replica.broker === broker);
    // A member's copy goes only together with the whole partition.
    const needed = holders(spec).length > 0 && status?.inSync.some((member) => member.broker === broker);
    if (assigned?.state === 'delete' && !needed) return this.#release(name, () => directory.remove(spec));
    if (!assigned || this.#hosted.get(name)?.entry.spec.topicId !== spec.topicId) this.#release(name);
    const hosted = this.#hosted.get(name);
    if (hosted) hosted.update(stored);
    else if (assigned && this.#phase === 'running') {
      this.#hosted.set(name, new Hosted(this.#context, stored, this.#leaving.get(name) ?? Promise.resolve()));
    }
  }

  /** Stops serving a partition, and then does `afterwards` to its directory. */
  #release(name: string, afterwards?: () => Promise<void>): void {
    const hosted = this.#hosted.get(name);
    if (!hosted && !afterwards) return;
    this.#hosted.delete(name);
    const leaving: Promise<void> = Promise.all([this.#leaving.get(name), hosted?.stop()])
      .then(afterwards ?? (() => undefined))
      .catch((error: unknown) => {
        this.#context.system.logger.error({ partition: name, error: messageOf(error) }, 'could not delete the copy');
        this.#undeleted.set(name, this.#context.system.clock.elapsed() + DELETE_RETRY_MS);
      })
      .finally(() => this.#leaving.get(name) === leaving && this.#leaving.delete(name));
    this.#leaving.set(name, leaving);
  }

  #retryDeletions(now: number): void {
    for (const [name, dueAt] of this.#undeleted) {
      const stored = dueAt <= now && this.#undeleted.delete(name) && this.#catalogue.get(name);
      if (stored) this.#apply(stored);
    }
  }

  #takeStock(): void {
    if (!this.#changed && this.#brokers.size > 0) return;
    this.#changed = false;
    this.#brokers = new Set([this.#context.broker]);
    let timeoutMs = Infinity;
    for (const { spec } of this.#catalogue.all()) {
      timeoutMs = Math.min(timeoutMs, spec.settings.failoverTimeoutMs);
      for (const { broker } of spec.replicas) this.#brokers.add(broker);
    }
    this.#timeoutMs = timeoutMs === Infinity ? DEFAULT_TIMEOUT_MS : timeoutMs;
    if (this.#phase !== 'stopped') this.#context.peers.keep(this.#brokers);
  }

  #schedule(delayMs: number, mayBeLate = true): void {
    if (this.#phase === 'stopped') return;
    const { clock } = this.#context.system;
    const dueAt = clock.elapsed() + delayMs;
    this.#timer?.cancel();
    this.#timer = clock.after(delayMs, () => {
      const now = clock.elapsed();
      const intervalMs = this.#timeoutMs / TICKS_PER_TIMEOUT;
      // After a stall of our own, what others sent meanwhile is still unread: their silence would be our mistake.
      if (mayBeLate && now - dueAt > this.#timeoutMs / 4) return this.#schedule(intervalMs, false);
      this.#schedule(intervalMs);
      this.#takeStock();
      this.#retryDeletions(now);
      this.#context.peers.tick(now);
      for (const { replica } of this.#hosted.values()) replica?.tick(now);
    });
  }
}
