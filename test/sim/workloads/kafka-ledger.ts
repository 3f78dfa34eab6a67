import type { Reply } from '../../../protocol/messages/operations.ts';

/** Checks what the members of one Kafka group are told. Their commits never go back, so neither may the group's. */
export class KafkaLedger {
  readonly partitions: number[];
  readonly #fail: (message: string) => void;
  /** By generation and partition. */
  readonly #owners = new Map<string, string>();
  readonly #acknowledged: number[];
  readonly #sent: number[];
  #newest = 0;

  constructor(partitions: number, fail: (message: string) => void) {
    this.partitions = Array.from({ length: partitions }, (_, partition) => partition);
    this.#acknowledged = this.partitions.map(() => 0);
    this.#sent = this.partitions.map(() => 0);
    this.#fail = fail;
  }

  assigned(member: string, generation: number, partitions: number[]) {
    this.#newest = Math.max(this.#newest, generation);
    for (const partition of partitions) {
      const key = `${generation}/${partition}`;
      const owner = this.#owners.get(key) ?? member;
      if (owner !== member) this.#fail(`${owner} and ${member} both got ${partition} in generation ${generation}.`);
      this.#owners.set(key, member);
    }
  }

  /** Call it as the request is sent. What it gives checks the reply, and gives the offsets by partition. */
  fetching() {
    const least = [...this.#acknowledged];
    return ({ offsets }: Reply<'classicOffsets'>) =>
      this.partitions.map((partition) => {
        const offset = offsets.find((one) => one.partition === partition)?.offset ?? 0;
        if (offset < least[partition]!)
          this.#fail(`The commit of ${least[partition]} in ${partition} became ${offset}.`);
        if (offset > this.#sent[partition]!) this.#fail(`Nobody committed ${offset} in ${partition}.`);
        return offset;
      });
  }

  /** Call it as the request is sent, and what it gives once the commit is accepted. */
  committing(generation: number, offsets: { partition: number; offset: number }[]) {
    const newest = this.#newest;
    const raise = (marks: number[]) => {
      for (const { partition, offset } of offsets) marks[partition] = Math.max(marks[partition]!, offset);
    };
    raise(this.#sent);
    return () => {
      if (generation < newest) this.#fail(`A commit of generation ${generation} was accepted after ${newest} began.`);
      raise(this.#acknowledged);
    };
  }
}
