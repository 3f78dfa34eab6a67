import { MARKER_WAIT_MS } from '../../protocol/messages/transactions.ts';
import { within } from '../../util/clock.ts';
import type { Timer } from '../../util/clock.ts';
import { Limiter } from '../../util/limiter.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { Operation, Reply, Request } from '../../protocol/messages/operations.ts';
import type { Transport } from '../../protocol/transport.ts';
import { Archives } from '../archive/archives.ts';
import type { BucketAccess } from '../archive/bucket/bucket.ts';
import type { Log } from '../log/log.ts';
import { FORMAT } from '../log/state/checkpoint.ts';
import type { PartitionOffsets, Partitions } from '../partition/leadership.ts';
import type { Partition } from '../partition/partition.ts';
import { refusals } from '../partition/refusals.ts';
import { watchCached } from '../store/cached.ts';
import { fingerprintOf, isDeleted, OFFSETS_TOPIC, partitionName } from '../store/store.ts';
import type { PartitionSpec, PartitionStatus, StoredPartition } from '../store/store.ts';
import { noRestartCache } from '../system/restart-cache.ts';
import type { RestartCache } from '../system/restart-cache.ts';
import { type AnswerLocally, askBroker } from './ask-broker.ts';
import { Catalogue } from './catalogue.ts';
import type { Context } from './context.ts';
import { Peers } from './peers.ts';
import { Assignment } from './replica/assignment.ts';
import type { ReplicaReport } from './replica/assignment.ts';
import { StoreEntry } from './replica/store-entry.ts';
import { archiveAhead } from './roles/catch-up.ts';
import type { Leader } from './roles/leader.ts';
import { Survey } from './roles/survey.ts';
import { newIncarnation } from './rules/replica-state.ts';
import { holders, mayDelete } from './rules/statuses.ts';
import { slowdown, Ticks, Vouched } from './ticks.ts';

const DEFAULT_TIMEOUT_MS = 2_000;
const TICKS_PER_TIMEOUT = 20;
const DELETE_RETRY_MS = 10_000;
const LISTING_MS = 60_000;
const NEW_FOR_MS = 30_000;
const OPENING_AT_ONCE = 8;
const COPYING_AT_ONCE = 8;

export interface ReplicasOptions extends Pick<
  Context,
  'broker' | 'volumeId' | 'system' | 'meter' | 'store' | 'directory'
> {
  /** Without one, a restart needs the store. */
  readonly restartCache?: RestartCache | undefined;
  readonly buckets: BucketAccess;
  readonly transport: Transport;
  readonly answerLocally: AnswerLocally;
  /** A base such as `ws://host:9480`. */
  readonly brokerUrl: (broker: number) => string;
}

/** How a request names a partition. With `epoch`, its leader must be in that one or a later one. */
type Named = Pick<Request<'fetch'>, 'topic' | 'topicId' | 'partition' | 'epoch'>;

/** One broker's replicas: it watches the store, opens and closes them as assigned, and drives their time. */
export class Replicas implements Partitions {
  readonly #context: Context & Pick<ReplicasOptions, 'answerLocally'>;
  readonly #catalogue = new Catalogue();
  readonly #assignments = new Map<string, Assignment>();
  /** Directories that are still being closed or deleted. */
  readonly #leaving = new Map<string, Promise<void>>();
  /** When to try again each deletion that failed. */
  readonly #undeleted = new Map<string, number>();
  readonly #listeners: Context['established'][] = [];
  readonly #ticks = new Ticks<Assignment>();
  readonly #vouched = new Vouched(() => newIncarnation(this.#context.system.random));
  readonly #stopWatch: () => void;
  #timer: Timer | undefined;
  #timeoutMs = DEFAULT_TIMEOUT_MS;
  #brokers = new Set<number>();
  #changed = true;
  #listed = false;
  #phase: 'running' | 'retiring' | 'stopped' = 'running';

  constructor({ transport, brokerUrl, buckets, restartCache = noRestartCache, ...shared }: ReplicasOptions) {
    const { broker, system, store, directory } = shared;
    const failoverTimeoutMs = (): number => this.#timeoutMs;
    const onRefused = (): void => this.#schedule(0);
    const onTime = directory.clock.heard.bind(directory.clock);
    this.#context = {
      ...shared,
      restartCache,
      peers: new Peers({ broker, clock: system.clock, transport, brokerUrl, failoverTimeoutMs, onRefused, onTime }),
      askCoordinator: (op, request) => this.#askCoordinator(op, request),
      archives: new Archives(buckets, system.clock, directory.tunables),
      topic: (name) => this.topic(name),
      offsets: (request) => this.offsets(request),
      opening: new Limiter(OPENING_AT_ONCE),
      copying: new Limiter(COPYING_AT_ONCE),
      slowdown: () => slowdown(this.#assignments.size),
      established: (...event) => this.#listeners.forEach((listener) => listener(...event)),
    };
    this.#stopWatch = watchCached(store, restartCache, system, {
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

  get listed(): boolean {
    return this.#listed;
  }

  /** Until the store has said which partitions there are, no topic may be called unknown. */
  requireListed(): void {
    if (this.#listed) return;
    throw new LogtopicError('STORE_UNAVAILABLE', `Broker ${this.#context.broker} has not listed its partitions yet.`);
  }

  /**
   * Whether every replica here is in sync. One that a move brings or takes away is not waited for, nor is a
   * newly created one, or each creation would take every broker out of the Service.
   */
  get ready(): boolean {
    const moving = ({ entry }: Assignment): boolean =>
      entry.spec.replicas.some(({ broker, state }) => broker === this.#context.broker && state !== undefined);
    const now = this.#context.system.clock.elapsed();
    const reached = this.#assignments.size === 0 || this.#context.peers.mutual;
    return (
      this.#listed &&
      this.#phase === 'running' &&
      reached &&
      [...this.#assignments.values()].every((one) => one.replica?.inSync || now < one.newUntil || moving(one))
    );
  }

  /** This broker, and all that hold a replica of anything. */
  get brokers(): number[] {
    this.#takeStock();
    return [...this.#brokers].sort((a, b) => a - b);
  }

  /** Whether it is ready, and every partition that it leads takes writes. */
  get writable(): boolean {
    return this.ready && [...this.#assignments.values()].every(({ writable }) => writable);
  }

  /** Whether the broker's process is known to be gone. */
  refuses(broker: number): boolean {
    return this.#context.peers.find(broker)?.refusedAt !== undefined;
  }

  reports(topic?: string): ReplicaReport[] {
    return this.#assignmentsOf(topic).map((assignment) => assignment.report());
  }

  isDeclared(topic: string): boolean {
    return topic === OFFSETS_TOPIC || this.#catalogue.isDeclared(topic);
  }

  /** How far a change of the topic has come here. Someone waits for that, so its elections do not wait for a tick. */
  topicState(topic: string): Reply<'topicState'> {
    const { broker: self, peers, system } = this.#context;
    const all = this.topic(topic);
    if (!all?.[0]) return {};
    const unserved = all.filter((stored) => {
      const assignment = this.#assignments.get(partitionName(topic, stored.spec.partition));
      const status = this.statusOf(stored);
      if (!status) assignment?.hurry(system.clock.elapsed());
      if (!status || status.inSync.length < status.minInSync) return true;
      if (status.leader !== self) return false;
      const joining = (one: number): boolean =>
        !status.inSync.some(({ broker }) => broker === one) && peers.get(one).connected;
      return !assignment?.leader || !assignment.writable || holders(stored.spec).some(joining);
    });
    const stated = new Set(all.map(({ spec }) => fingerprintOf(spec.stated)));
    return {
      known: {
        topicId: all[0].spec.topicId,
        partitions: all.length,
        stated: stated.size === 1 ? [...stated][0] : undefined,
        unserved: unserved.map(({ spec }) => spec.partition),
      },
    };
  }

  /** `topicState` of every broker that is up, this one first. */
  async topicStates(topic: string): Promise<Reply<'topicState'>[]> {
    const { broker: self, peers, system } = this.#context;
    const others = this.brokers.filter((broker) => broker !== self && peers.get(broker).connected);
    const own = this.topicState(topic);
    const asked = others.map((broker) =>
      within(system.clock, this.#timeoutMs, peers.get(broker).call('topicState', { topic })).catch(() => undefined),
    );
    return [own, ...(await Promise.all(asked)).flatMap((answer) => answer?.reply ?? [])];
  }

  /** The open logs of a topic's replicas here, by partition. */
  logsOf(topic: string): Map<number, Log> {
    return new Map(
      this.#assignmentsOf(topic).flatMap(({ entry, replica }) =>
        replica ? [[entry.spec.partition, replica.log]] : [],
      ),
    );
  }

  topics(): string[] {
    return this.#catalogue.topics();
  }

  topic(name: string): readonly StoredPartition[] | undefined {
    return this.#catalogue.topic(name);
  }

  /** The newest status known here: a replica may have heard of one before the watch has. */
  statusOf({ spec, status }: StoredPartition): PartitionStatus | undefined {
    const own = this.#assignments.get(partitionName(spec.topic, spec.partition))?.replica?.state.status;
    return own && own.revision > (status?.revision ?? 0) ? own : status;
  }

  onEstablished(listener: Context['established']): void {
    this.#listeners.push(listener);
  }

  leadership(named: Named): Partition {
    return this.#leader(named).partition;
  }

  /** For a follower, whose log is matched to one epoch's leader, so that no other epoch will do. */
  leader(request: Request<'follow'>): Leader {
    const leader = this.#leader(request);
    if (leader.epoch === request.epoch) return leader;
    const name = partitionName(request.topic, request.partition);
    throw refusals.notLeader(name, this.#context.broker, `It is past epoch ${request.epoch}.`);
  }

  takeOver(request: Request<'takeOver'>): Promise<Reply<'takeOver'>> {
    return this.#assignment(request).working().elector.acceptHandOver(request);
  }

  survey(request: Named & Pick<Request<'survey'>, 'promise'>): Promise<Reply<'survey'>> {
    return this.#assignment(request).working().replica.answerSurvey(request.promise);
  }

  async offsets(request: Request<'offsets'>): Promise<PartitionOffsets> {
    const { broker } = this.#context;
    const leader = this.statusOf(this.#find(request))?.leader ?? broker;
    if (leader === broker) return this.leadership(request).offsets(request);
    return askBroker(this.#context, leader, ['offsets', request], this.#timeoutMs);
  }

  mark(request: Request<'marker'>): Promise<unknown> {
    const { topic, topicId, partition } = request;
    return this.#askLeader({ topic, topicId, partition }, 'marker', request, 2 * this.#timeoutMs);
  }

  withoutTransactions(): { old: number[]; unheard: number[] } {
    const { broker: self, peers } = this.#context;
    const knowing = (format: number | undefined): number[] =>
      this.brokers.filter((broker) => broker !== self && peers.find(broker)?.format === format);
    return { old: knowing(1), unheard: knowing(undefined) };
  }

  heartbeat({ from, seen }: Request<'heartbeat'>): Reply<'heartbeat'> {
    const { peers, system } = this.#context;
    peers.called(from);
    const now = system.clock.elapsed();
    for (const assignment of this.#ticks.awake) this.#vouch(assignment, now);
    return { ...this.#vouched.after(seen), calledBy: peers.callers(now), time: system.clock.now(), format: FORMAT };
  }

  recover(request: Request<'recover'>): Promise<Reply<'recover'>> {
    const entry = new StoreEntry(this.#context, this.#find(request), () => undefined);
    const survey = new Survey(this.#context, entry, async (promise) => this.survey({ ...request, promise }));
    const endOf = async (broker: number): Promise<number> =>
      (await askBroker(this.#context, broker, ['recoveredEnd', entry.named], LISTING_MS)).endOffset;
    return survey.recover(request.confirm, endOf);
  }

  async recoveredEnd(request: Request<'recoveredEnd'>): Promise<Reply<'recoveredEnd'>> {
    const { replica } = this.#assignment(request).working();
    const ahead = await archiveAhead(replica, replica.entry.stored.status ?? replica.state.status);
    return { endOffset: ahead?.endOffset ?? replica.log.endOffset };
  }

  /** Hands over every leadership and leaves every ISR, as far as that can be done promptly. */
  async retire(): Promise<void> {
    this.#phase = 'retiring';
    await Promise.all([...this.#assignments.values()].map(async (assignment) => assignment.retire()));
  }

  async stop(): Promise<void> {
    this.#phase = 'stopped';
    this.#stopWatch();
    this.#timer?.cancel();
    for (const name of [...this.#assignments.keys()]) this.#release(name);
    this.#context.peers.close();
    await Promise.all(this.#leaving.values());
  }

  async #askLeader<O extends Operation>(
    named: Named,
    op: O,
    request: Request<O>,
    timeoutMs: number,
  ): Promise<Reply<O>> {
    const leader = this.statusOf(this.#find(named))?.leader ?? this.#context.broker;
    return askBroker(this.#context, leader, [op, request], timeoutMs);
  }

  async #askCoordinator<O extends Operation>(op: O, request: Request<O>): Promise<Reply<O>> {
    if (!this.topic(OFFSETS_TOPIC))
      throw new LogtopicError('NOT_LEADER', `This broker does not know of ${OFFSETS_TOPIC} yet.`);
    return this.#askLeader({ topic: OFFSETS_TOPIC, partition: 0 }, op, request, MARKER_WAIT_MS + 2 * this.#timeoutMs);
  }

  #assignmentsOf(topic: string | undefined): Assignment[] {
    return [...this.#assignments.values()].filter(({ entry }) => entry.spec.topic === (topic ?? entry.spec.topic));
  }

  #assignment(named: Named): Assignment {
    const name = partitionName(named.topic, named.partition);
    const assignment = this.#assignments.get(name);
    if (assignment && (named.topicId ?? assignment.entry.spec.topicId) === assignment.entry.spec.topicId)
      return assignment;
    this.#find(named);
    throw refusals.notLeader(name, this.#context.broker);
  }

  #leader(named: Named): Leader {
    const assignment = this.#assignment(named);
    const { leader } = assignment;
    if (leader && leader.epoch >= (named.epoch ?? 0)) return leader;
    throw refusals.notLeader(assignment.entry.name, this.#context.broker, assignment.problem);
  }

  #find({ topic, topicId, partition }: Named): StoredPartition {
    this.requireListed();
    const listed = this.#catalogue.get(partitionName(topic, partition));
    const stored = listed && !isDeleted(listed.spec) ? listed : undefined;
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

  #apply(stored: StoredPartition): void {
    const { spec, status } = stored;
    const { broker, directory } = this.#context;
    const name = partitionName(spec.topic, spec.partition);
    this.#changed ||= this.#changesStock(this.#catalogue.get(name)?.spec, spec);
    this.#catalogue.set(stored);
    if (mayDelete(spec, status, broker)) return this.#release(name, () => directory.remove(spec));
    const assigned = spec.replicas.some((replica) => replica.broker === broker);
    const was = this.#assignments.get(name)?.entry.spec;
    // A created topic that becomes a declared one opens anew: its directory says so, and its readers' rights are checked.
    if (!assigned || was?.topicId !== spec.topicId || !was.creation !== !spec.creation) this.#release(name);
    const assignment = this.#assignments.get(name);
    if (assignment) assignment.update(stored);
    else if (assigned && this.#phase === 'running') {
      const after = this.#leaving.get(name) ?? Promise.resolve();
      const added = new Assignment(this.#context, this.#ticks, stored, after);
      if (this.#listed && !status && spec.creation) added.newUntil = this.#context.system.clock.elapsed() + NEW_FOR_MS;
      this.#assignments.set(name, added);
    }
  }

  /** Stops serving a partition, and then does `afterwards` to its directory. */
  #release(name: string, afterwards?: () => Promise<void>): void {
    const assignment = this.#assignments.get(name);
    if (!assignment && !afterwards) return;
    this.#assignments.delete(name);
    this.#vouched.set(name, undefined);
    const leaving: Promise<void> = Promise.all([this.#leaving.get(name), assignment?.stop()])
      .then(afterwards ?? (() => undefined))
      .catch((error: unknown) => {
        this.#context.system.logger.error({ partition: name, error: messageOf(error) }, 'could not delete the replica');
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

  /** Most changes leave the brokers and the timeout as they are, and must not cost a look at every partition. */
  #changesStock(old: PartitionSpec | undefined, spec: PartitionSpec): boolean {
    const brokers = spec.replicas.map(({ broker }) => broker);
    return (
      brokers.some((broker) => !this.#brokers.has(broker)) ||
      (old?.replicas.some(({ broker }) => !brokers.includes(broker)) ?? false) ||
      [old ?? spec, spec].some(({ settings }) => settings.failoverTimeoutMs !== this.#timeoutMs)
    );
  }

  #vouch({ entry, leader }: Assignment, now: number): void {
    this.#vouched.set(entry.name, leader?.seesLeader(now) ? leader.epoch : undefined);
  }

  #tick(now: number): void {
    const steady = this.#context.peers.tick(now);
    const restMs = steady ? (this.#timeoutMs / 4) * this.#context.slowdown() : 0;
    for (const assignment of this.#ticks.restingSince(now - restMs)) assignment.wake();
    for (const assignment of this.#ticks.awake) {
      assignment.tick(now);
      if (steady && assignment.rest(now)) this.#vouch(assignment, now);
    }
  }

  #takeStock(): void {
    if (!this.#changed) return;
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
      this.#tick(now);
    });
  }
}
