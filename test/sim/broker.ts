import { MemoryBudget } from '../../broker/net/memory-budget.ts';
import { WireSession } from '../../broker/listeners/wire/session.ts';
import { openLogDirectory } from '../../broker/log/directory/directory.ts';
import { CLOCK_FILE } from '../../broker/log/directory/layout.ts';
import type { Log, LogDirectory } from '../../broker/log/log.ts';
import { mirrorNames } from '../../broker/log/state/mirrored-file.ts';
import { inProcessScanThread } from '../../broker/log/scan/scan-scheduler.ts';
import { parseState } from '../../broker/replication/rules/replica-state.ts';
import { Service } from '../../broker/service/service.ts';
import { noMeter } from '../support/meter.ts';
import type { Logger } from '../../broker/system/system.ts';
import type { ProcessClock } from './fakes/clock.ts';
import type { Cluster } from './cluster.ts';
import { SimVolume } from './fakes/disk.ts';
import type { Snapshot } from './fakes/disk.ts';
import { KAFKA_PATH, kafkaSession } from './workloads/kafka-session.ts';
import { MemoryCache } from './fakes/restart-cache.ts';

const CLOCK_FILES = mirrorNames(`/data/${CLOCK_FILE}`);

/** One broker's host and volume, and the real broker code that runs there when it is up. */
export class SimBroker {
  readonly id: number;
  readonly host: string;
  readonly volume: SimVolume;
  /** The open logs, by partition name, for checks to look into. */
  readonly logs = new Map<string, Log>();
  clock: ProcessClock | undefined;
  service: Service | undefined;
  directory: LogDirectory | undefined;
  readonly #cluster: Cluster;
  /** The pod's restart cache. It outlives a process, and nothing more. */
  #cache = new MemoryCache();
  #boots = 0;
  #claims = 0;
  #skewMs = 0;

  constructor(cluster: Cluster, id: number) {
    this.id = id;
    this.host = `broker-${id}`;
    this.#cluster = cluster;
    this.volume = new SimVolume({ random: cluster.random.fork() });
  }

  get up() {
    return this.clock !== undefined;
  }

  state(name: string) {
    return parseState(this.logs.get(name)?.replicaState);
  }

  report(name: string) {
    return this.service?.replicas.reports().find(({ topic, partition }) => `${topic}-${partition}` === name);
  }

  start() {
    if (this.clock) return;
    const cluster = this.#cluster;
    const clock = (this.clock = cluster.clock.process());
    clock.skewMs = this.#skewMs;
    cluster.network.plugIn(this.host);
    this.#run(clock).catch((error: unknown) => {
      // As under a supervisor: a start that meets a failing disk is tried again.
      cluster.note(this.host, 'failed to start', { error: String(error) });
      if (this.clock !== clock) return;
      this.kill();
      cluster.clock.after(cluster.timeoutMs / 4, () => this.start());
    });
  }

  /** Sets the host's wall clock this far ahead of the truth, for later processes too. */
  skew(skewMs: number) {
    this.#skewMs = skewMs;
    if (this.clock) this.clock.skewMs = skewMs;
  }

  get hasNotedTime() {
    return CLOCK_FILES.some((path) => this.volume.peek(path)?.length);
  }

  /** Its next process has no note of the time, as on a volume of the first release. */
  forgetTime() {
    for (const path of CLOCK_FILES) this.volume.put(path, new Uint8Array());
  }

  /** `kill -9`: the page cache stays, and the host refuses connections. */
  kill() {
    this.#die();
    this.volume.crash();
  }

  /** The host falls silent, and loses all that was not synced. */
  powerCut() {
    this.#cluster.network.unplug(this.host);
    this.#die();
    this.volume.powerCut();
    this.#boots++;
    this.#cache = new MemoryCache();
  }

  /** Its next process starts in a new pod. It must be down. */
  replacePod() {
    this.#cache = new MemoryCache();
  }

  /** It gets another claim: empty, or restored from a snapshot. */
  replaceVolume(snapshot?: Snapshot) {
    this.rollBackInPlace(snapshot);
    this.#claims++;
    this.replacePod();
  }

  rollBackInPlace(snapshot?: Snapshot) {
    this.#die();
    this.volume.restore(snapshot);
  }

  /** SIGTERM. */
  async stop() {
    const { clock, service } = this;
    await service?.retire();
    if (this.clock !== clock) return;
    this.#cluster.network.vacate(this.host);
    await service?.stop();
    await this.directory?.close().catch(() => undefined);
    if (this.clock === clock) this.kill();
  }

  #die() {
    this.clock?.kill();
    this.clock = this.service = this.directory = undefined;
    this.logs.clear();
    this.#cluster.network.vacate(this.host);
  }

  async #run(clock: ProcessClock) {
    const cluster = this.#cluster;
    const line = (level: string) => (fields: object, message: string) =>
      cluster.logged(this.host, level, message, fields);
    const logger: Logger = { debug: () => {}, info: line('info'), warn: line('warn'), error: line('error') };
    const disk = this.volume.attach(clock);
    const system = { clock, disk, logger, random: cluster.random.fork().next, bootId: `boot-${this.#boots}` };
    // Compressed batches take all three ways: at once, in a later turn, and through a thread that may be slow.
    const scanThread = inProcessScanThread(clock, () => system.random() ** 4 * (cluster.timeoutMs / 4));
    const scanning = { scanThread, inlineScanBytes: 100, inlineScanMs: this.id % 2 };
    const directory = await openLogDirectory({
      path: '/data',
      system,
      meter: noMeter,
      ...scanning,
      ...cluster.logTuning,
    });
    this.directory = directory;
    const bucket = cluster.bucket.connect(this.host, clock);
    const service = new Service({
      buckets: { open: () => bucket, owner: () => Promise.resolve('sim') },
      broker: this.id,
      volumeId: `claim-${this.#claims}`,
      system,
      meter: noMeter,
      directory: this.#watched(directory),
      store: cluster.store.connect(this.host, clock),
      restartCache: this.#cache.during(() => this.clock === clock),
      transport: cluster.network.transport(this.host, clock),
      brokerUrl: (broker) => `ws://broker-${broker}`,
    });
    this.service = service;
    cluster.network.listen(this.host, {
      clock,
      accept: (outlet, url) =>
        url.endsWith(KAFKA_PATH)
          ? kafkaSession(this.#openSession(service, clock), outlet)
          : new WireSession(
              this.#openSession(service, clock),
              new MemoryBudget(Infinity, () => {}).open('any'),
              outlet,
            ),
    });
  }

  #openSession(service: Service, clock: ProcessClock) {
    const session = service.openSession();
    const call = session.call.bind(session);
    session.call = (op, request, payload, cancellation) => {
      const serve = () => call(op, request, payload, cancellation);
      return this.#cluster.watchers.request?.({ op, request, payload, clock }, serve) ?? serve();
    };
    return session;
  }

  #watched(directory: LogDirectory): LogDirectory {
    return {
      get space() {
        return directory.space;
      },
      clock: directory.clock,
      scans: directory.scans,
      tunables: directory.tunables,
      list: () => directory.list(),
      close: () => directory.close(),
      remove: (identity) => {
        this.logs.delete(`${identity.topic}-${identity.partition}`);
        return directory.remove(identity);
      },
      open: async (identity, settings, events) => {
        const name = `${identity.topic}-${identity.partition}`;
        this.logs.delete(name);
        const log = await directory.open(identity, settings, events);
        const commit = log.commit.bind(log);
        log.commit = (offset) => {
          commit(offset);
          this.#cluster.committed(name, log.highWatermark);
          this.#cluster.watchers.commit?.(this, name, log);
        };
        const appendMarker = log.appendMarker.bind(log);
        log.appendMarker = (marker, epoch) => {
          const appended = appendMarker(marker, epoch);
          this.#cluster.watchers.marker?.(name, marker, appended.baseOffset);
          return appended;
        };
        this.logs.set(name, log);
        return log;
      },
    };
  }
}
