import { addToSequence, MAX_SEQUENCE, splitProducerId } from '../../protocol/records/batch.ts';
import type { ProducerStamp } from '../../protocol/records/batch.ts';

export interface ProducerId {
  readonly idHigh: number;
  readonly idLow: number;
}

const MAX_EPOCH = 0x7fff;

export function randomProducerId(random: () => number): ProducerId {
  return { idHigh: Math.floor(random() * 2 ** 31), idLow: Math.floor(random() * 2 ** 32) };
}

/** Numbers one partition's batches in one transaction, whose epoch is the coordinator's to give. */
export class TransactionSequencer implements Pick<Sequencer, keyof Sequencer> {
  readonly #producer: Omit<ProducerStamp, 'sequence'>;
  #sequence = 0;

  constructor({ producerId, epoch }: { producerId: string; epoch: number }) {
    this.#producer = { ...splitProducerId(producerId), epoch, transactional: true };
  }

  hasRoomFor(): boolean {
    return true;
  }

  next(count: number): ProducerStamp {
    const sequence = this.#sequence;
    this.#sequence = addToSequence(sequence, count);
    return { ...this.#producer, sequence };
  }

  /** A failed batch fails its transaction, so there is never a need. */
  restart(): void {}
}

/** Numbers one partition's batches, so that the broker can tell a repeat from a new one, and notice a gap. */
export class Sequencer {
  readonly #random: () => number;
  #id: ProducerId;
  #epoch = 0;
  #sequence = 0;

  constructor(id: ProducerId, random: () => number) {
    this.#id = id;
    this.#random = random;
  }

  hasRoomFor(count: number): boolean {
    return this.#sequence + count <= MAX_SEQUENCE;
  }

  next(count: number): ProducerStamp {
    const sequence = this.#sequence;
    this.#sequence += count;
    // Spreading the id would cost a tenth of a small request.
    return { idHigh: this.#id.idHigh, idLow: this.#id.idLow, epoch: this.#epoch, sequence };
  }

  /**
   * Starts again from sequence 0. It takes a new epoch rather than a new id, because that makes the broker refuse
   * any older batch that is still on its way, which would otherwise be stored after newer ones.
   */
  restart(): void {
    if (this.#epoch === MAX_EPOCH) this.#id = randomProducerId(this.#random);
    this.#epoch = (this.#epoch + 1) % (MAX_EPOCH + 1);
    this.#sequence = 0;
  }
}
