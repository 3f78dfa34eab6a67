import { parseDescriptionName, partitionFolder, SEGMENT } from '../../../../broker/archive/format/keys.ts';
import type { Cluster } from '../../cluster.ts';
import { Ledger } from './ledger.ts';
import { contentsNow, recordsNow } from './snapshot.ts';

/** Checks one partition's archive after every change of the bucket, and its floor after every swap of the status. */
export class Watch {
  readonly name: string;
  readonly folder: string;
  readonly ledger: Ledger;
  /** The highest that a status, or the bucket, has had. */
  allowedFloor = 0;
  archivedEnd = 0;
  /** From `offset` on, what leaders before `epoch` uploaded may be other records than were acknowledged later. */
  readonly losses: { offset: number; epoch: number }[] = [];
  /** Whether the topic has had its archive from the start. */
  readonly #always: boolean;
  readonly #cluster: Cluster;
  #hadFloor = false;

  constructor(cluster: Cluster, name: string) {
    const spec = cluster.spec(name);
    this.name = name;
    this.folder = partitionFolder(spec);
    this.ledger = new Ledger(spec.settings.cleanup !== 'delete');
    this.#always = spec.settings.archive !== undefined;
    this.#cluster = cluster;
    this.stored();
  }

  get contents() {
    return contentsNow(this.#cluster.bucket, this.folder);
  }

  stored() {
    const cluster = this.#cluster;
    const floor = cluster.status(this.name)?.archive?.floor;
    if (floor === undefined) return;
    const { retentionMs = Infinity, retentionBytes } = cluster.spec(this.name).settings;
    if (this.#hadFloor && floor > this.allowedFloor && retentionMs > 60_000 && !retentionBytes)
      cluster.fail(`The floor of ${this.name} rose to ${floor}, though nothing is due to expire.`);
    this.allowedFloor = Math.max(this.allowedFloor, floor);
    this.#hadFloor = true;
  }

  removing(key: string) {
    const object = parseDescriptionName({ name: key.slice(`${this.folder}index/`.length), size: 0, storedAt: 0 });
    if (object?.kind === SEGMENT && this.contents.isDisowned(object))
      this.#cluster.fail(`${key} was deleted, though it was the last copy of records that a recovery gave up.`);
  }

  changed() {
    const { contents, name } = this;
    const { bucket, brokers } = this.#cluster;
    const { floor, endOffset, history } = contents;
    // A deposed leader goes by its own uploads, though they no longer count.
    this.archivedEnd = Math.max(
      this.archivedEnd,
      endOffset,
      ...contents.objects.filter((one) => contents.isDisowned(one)).map((one) => one.endOffset),
    );
    const doubts = this.losses.filter(({ epoch }) => (history.at(-1)?.epoch ?? 0) < epoch).map(({ offset }) => offset);
    const records = recordsNow(bucket, this.folder, contents);
    const sure = Math.min(endOffset, ...doubts);
    const compacted = brokers.find(
      ({ logs }) => this.#always && (logs.get(name)?.cleanedOffset ?? 0) > this.archivedEnd,
    );
    const fault =
      typeof records === 'string'
        ? records
        : floor > this.allowedFloor
          ? `its floor is ${floor}, and no status has allowed more than ${this.allowedFloor}`
          : compacted && !compacted.logs.get(name)!.damaged.length
            ? `${compacted.host} has removed records beyond its end, ${this.archivedEnd}`
            : this.ledger.fault(records, floor, sure, sure === endOffset);
    if (fault) this.#cluster.fail(`In the archive of ${name}, ${fault}.`);
  }
}
