import { API_GRACE_MS } from '../../broker/system/restart-cache.ts';
import { batchSize, endOffset, Field } from '../../protocol/records/batch.ts';
import type { Random } from '../support/random.ts';
import type { SimBroker } from './broker.ts';
import type { Cluster } from './cluster.ts';
import { ROOMY_BYTES } from './fakes/disk.ts';
import type { Snapshot } from './fakes/disk.ts';
import type { Fate } from './fakes/store.ts';

/** Starts a fault and gives what ends it, or gives nothing if the fault does not apply just now. */
type Fault = (broker: SimBroker, name: string) => (() => void) | undefined;

const nothing = () => {};
const MINUTE_MS = 60_000;

/**
 * Breaks a cluster at random. Any number of faults overlap, except that those which destroy confirmed data strike
 * one at a time, with full recovery in between: the product does not promise to survive two.
 */
export class Faults {
  /** A volume was destroyed while it was the whole ISR, so only `recover` may go on. */
  mayNeedRecovery = false;
  readonly #cluster: Cluster;
  readonly #random: Random;
  readonly #active = new Set<() => void>();
  readonly #snapshots = new Map<SimBroker, Snapshot>();
  readonly #enabled: [string, Fault][];
  #flipped: (() => boolean) | undefined;
  #destructive: 'none' | 'active' | 'ended' = 'none';

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
    this.#random = cluster.random.fork();
    // Each seed has its own few kinds, so that rare combinations are dense in some runs.
    const all = Object.entries({
      ...this.#processFaults(),
      ...this.#clockFaults(),
      ...this.#networkFaults(),
      ...this.#storageFaults(),
    });
    const share = this.#random.pick([0.2, 0.4, 1]);
    this.#enabled = [this.#random.pick(all), ...all.filter(() => this.#random.chance(share))];
  }

  strike() {
    const [cluster, random] = [this.#cluster, this.#random];
    if (this.#destructive === 'ended' && cluster.settled() && this.over()) this.#destructive = 'none';
    const name = random.pick(cluster.names);
    const leader = cluster.brokers[cluster.status(name)?.leader ?? 0]!;
    const broker = random.chance(0.5) ? leader : random.pick(cluster.brokers);
    const [kind, fault] = random.pick(this.#enabled);
    const undo = fault(broker, name);
    if (!undo) return;
    cluster.note('FAULT', kind, { broker: broker.id, name });
    const end = () => {
      if (!this.#active.delete(end)) return;
      cluster.note('FAULT', `end of ${kind}`, { broker: broker.id });
      undo();
    };
    this.#active.add(end);
    cluster.clock.after(cluster.timeoutMs * random.pick([0.02, 0.3, 1.2, 2, 4]) * (0.5 + random.next()), end);
  }

  heal() {
    for (const end of this.#active) end();
  }

  /** Whether no damage is left that the scrub has yet to find. */
  over() {
    return !this.#flipped?.();
  }

  get #syncs() {
    return this.#cluster.names.every((name) => this.#cluster.syncs(name));
  }

  /** Ends part of a fault after the delay, or when all are healed. */
  #later(delayMs: number, undo: () => void) {
    const end = () => void (this.#active.delete(end) && undo());
    this.#active.add(end);
    this.#cluster.clock.after(delayMs, end);
  }

  /** Wraps a fault that takes confirmed data from one broker. */
  #destroying(fault: Fault): Fault {
    return (broker, name) => {
      const cluster = this.#cluster;
      const redundant = cluster.settings.every(({ minInSync }) => minInSync > 1);
      if (this.#destructive !== 'none' || !redundant) return undefined;
      const undo = fault(broker, name);
      if (!undo) return undefined;
      this.#destructive = 'active';
      this.mayNeedRecovery = true;
      return () => {
        undo();
        this.#destructive = 'ended';
      };
    };
  }

  #processFaults(): Record<string, Fault> {
    const { brokers, clock } = this.#cluster;
    const powerCut: Fault = (broker) => {
      broker.powerCut();
      return () => broker.start();
    };
    return {
      kill(broker) {
        broker.kill();
        return () => broker.start();
      },
      stop(broker) {
        const process = broker.clock;
        if (!broker.service) return undefined;
        void broker.stop();
        // As Kubernetes does when the grace period is over.
        return () => {
          if (broker.clock === process) broker.kill();
          clock.after(1, () => broker.start());
        };
      },
      pause({ clock: process }) {
        process?.pause();
        return process && (() => process.resume());
      },
      powerCut: (broker, name) => (this.#syncs ? powerCut : this.#destroying(powerCut))(broker, name),
      blackout: () => {
        if (!this.#syncs || this.#destructive !== 'none') return undefined;
        for (const broker of brokers) broker.powerCut();
        return () => brokers.forEach((broker) => clock.after(this.#random.int(0, 50), () => broker.start()));
      },
    };
  }

  /** One host has a bad clock. Two wrong clocks are a majority of three, which the product does not promise to survive. */
  #clockFaults(): Record<string, Fault> {
    const [cluster, random] = [this.#cluster, this.#random];
    const broker = random.pick(cluster.brokers);
    const alone = cluster.brokers.length === 1;
    const wrongClock = (andThen: () => void): Fault => {
      return () => {
        // With no peer and no note of the time, nothing could tell that the clock is wrong.
        if (alone && !broker.hasNotedTime) return undefined;
        // Never an hour behind: a leader that has yet to hear a peer's time would rightly refuse the producers' own.
        const skewMs = random.pick([-25, 25, 8 * 1_440, 400 * 1_440]) * MINUTE_MS * (1 + random.next());
        cluster.note('FAULT', 'wrong clock', { broker: broker.id, skewMs });
        broker.skew(Math.round(skewMs));
        andThen();
        return () => broker.skew(0);
      };
    };
    return {
      clockJump: wrongClock(nothing),
      clockWrongAtStart: wrongClock(() => {
        broker.kill();
        // As after an upgrade. It then believes its clock, and only the majority keeps the data.
        if (!alone && random.chance(0.5)) broker.forgetTime();
        broker.start();
      }),
    };
  }

  #networkFaults(): Record<string, Fault> {
    const { network, store, brokers, timeoutMs } = this.#cluster;
    const random = this.#random;
    const hosts = brokers.map(({ host }) => host);
    const outages = new Set<string[]>();
    const isolateFromStore = (ofHosts: string[]) => {
      const outage = [...ofHosts];
      outages.add(outage);
      for (const host of outage) store.isolated.add(host);
      return () => {
        outages.delete(outage);
        for (const host of outage) if (![...outages].flat().includes(host)) store.isolated.delete(host);
      };
    };
    /** Each way between the host and a peer comes back at a time of its own. */
    const isolateFromPeers = (host: string) => {
      const ways = hosts.flatMap((peer) => [network.partitionOneWay(host, peer), network.partitionOneWay(peer, host)]);
      const spreadMs = random.pick([0, 0, timeoutMs / 4, 2 * timeoutMs]);
      return () => ways.forEach((heal) => this.#later(random.next() * spreadMs, heal));
    };
    return {
      partitionLink: ({ host }) => network.partition(host, random.pick(hosts)),
      partitionOneWay: ({ host }) =>
        random.chance(0.5)
          ? network.partitionOneWay(host, random.pick(hosts))
          : network.partitionOneWay(random.pick(hosts), host),
      isolateFromPeers: ({ host }) => isolateFromPeers(host),
      isolateFromAllButClients({ host }) {
        const [heal, restore] = [isolateFromPeers(host), isolateFromStore([host])];
        return () => (heal(), restore());
      },
      dropAnswers({ host }) {
        const heal = network.partitionOneWay(host, 'app');
        return () => (network.resetConnections('app'), heal());
      },
      reset: ({ host }) => (network.resetConnections(host), nothing),
      staleName: ({ host }) => (network.unresolved.add(host), () => network.unresolved.delete(host)),
      slowNetwork() {
        network.latencyMs = [0.5, timeoutMs / 4];
        return () => (network.latencyMs = [0.1, 2]);
      },
      storeDown: () => isolateFromStore(hosts),
      restartWithStoreDown: (broker) => {
        const restore = isolateFromStore(random.chance(0.8) ? hosts : [broker.host]);
        broker.kill();
        if (random.chance(0.1)) broker.replacePod();
        broker.start();
        // Long enough to start from the cache, and to write in the resumed epoch.
        return () => void this.#cluster.clock.after(API_GRACE_MS + random.next() * 2 * timeoutMs, restore);
      },
      isolateFromStore: ({ host }) => isolateFromStore([host]),
      slowWatch() {
        store.watchLagMs = 2 * timeoutMs;
        return () => (store.watchLagMs = 10);
      },
      unreliableStore() {
        store.lateMs = 2 * timeoutMs;
        store.fate = () => random.pick<Fate>(['normal', 'lost', 'unanswered', 'unanswered', 'late']);
        return () => (store.fate = () => 'normal');
      },
    };
  }

  #storageFaults(): Record<string, Fault> {
    const [cluster, random] = [this.#cluster, this.#random];
    const ioError: Fault = ({ volume }) => {
      const sync = volume.volumeSyncLatencyMs ? 'syncVolume' : 'sync';
      volume.failNext(random.pick([sync, 'write'] as const));
      return () => (volume.fault = undefined);
    };
    // Something else takes the room. A write that then fails is like any other that does.
    const diskFills: Fault = ({ volume }) => {
      volume.capacityBytes = volume.usedBytes + random.pick([0, 300, 3_000, 10_000]);
      return () => (volume.capacityBytes = ROOMY_BYTES);
    };
    return {
      diskFills: (broker, name) => (this.#syncs ? diskFills : this.#destroying(diskFills))(broker, name),
      diskHangs: ({ volume }) => (volume.hang(), () => volume.unhang()),
      slowSyncs({ volume }) {
        volume.syncLatencyMs = [5, cluster.timeoutMs / 4];
        return () => (volume.syncLatencyMs = [0.5, 5]);
      },
      ioError: (broker, name) => (this.#syncs ? ioError : this.#destroying(ioError))(broker, name),
      loseVolume: this.#destroying((broker) => (broker.replaceVolume(), () => broker.start())),
      restoreVolume: (broker, name) => {
        const snapshot = this.#snapshots.get(broker);
        if (!snapshot) return void this.#snapshots.set(broker, broker.volume.snapshot());
        return this.#destroying(() => (broker.replaceVolume(snapshot), () => broker.start()))(broker, name);
      },
      flipBit: this.#destroying((broker, name) => {
        const { volume } = broker;
        const segments = volume.files().filter((path) => path.includes(`/${name}/`) && path.endsWith('.log'));
        const path = random.pick(segments);
        const before = path && volume.peek(path);
        // Only committed records are on other replicas for certain.
        const log = broker.logs.get(name);
        if (!before || before.length === 0 || !log || log.highWatermark < log.endOffset) return undefined;
        const position = random.int(0, before.length - 1);
        let at = 0;
        while (at + batchSize(before, at) <= position) at += batchSize(before, at);
        // No CRC covers the epoch, and just before a crash nothing else does. See docs/internals/storage.md.
        if (position >= at + Field.leaderEpoch && position < at + Field.magic) return undefined;
        volume.flipBit(path, position);
        const damaged = () => Buffer.from(volume.peek(path) ?? []).subarray(0, position + 1);
        const flipped = damaged();
        const expired = () => (broker.logs.get(name)?.startOffset ?? 0) >= endOffset(before, at);
        cluster.note('FAULT', 'flipped', { path, position });
        this.#flipped = () => !expired() && damaged().equals(flipped);
        return nothing;
      }),
      // As the operator does it: the new broker joins, the old one leaves, and only then is its replica deleted.
      moveReplica: (_broker, name) => {
        const { replicas } = cluster.spec(name);
        const spare = cluster.brokers.find(({ id }) => !cluster.holders(name).some((holder) => holder.id === id));
        if (!spare || replicas.some(({ state }) => state === 'leaving')) return undefined;
        cluster.move(name, random.pick(cluster.holders(name)).id, spare.id);
        return nothing;
      },
      rewindStore: this.#destroying((_broker, name) => {
        const count = cluster.store.history.get(name)?.length ?? 0;
        void cluster.rewindStore(name, random.chance(0.3) ? undefined : random.int(0, count - 1));
        return nothing;
      }),
    };
  }
}
