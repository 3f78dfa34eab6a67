import { Limiter } from '../../../util/limiter.ts';
import type { Given } from '../parts.ts';
import { unlessFull } from '../directory/layout.ts';
import type { Log } from '../log.ts';
import type { MirroredFile } from './mirrored-file.ts';

type Needs = Given<
  'space',
  {
    checkpointer: 'save';
    lifecycle: 'assertUsable' | 'exclusively' | 'fail';
  }
> & { readonly file: MirroredFile };

/** The document that replication keeps beside a log. */
export class ReplicaFile {
  readonly #needs: Needs;
  readonly #saves = new Limiter(1);
  #text: string | undefined;
  #tail: Log['tail'];

  constructor(stored: string | undefined, tail: Log['tail'], needs: Needs) {
    this.#text = stored ? (JSON.parse(stored) as string) : undefined;
    this.#tail = tail;
    this.#needs = needs;
  }

  get text(): string | undefined {
    return this.#text;
  }

  /** What every opening must report, until replication has stored what follows from it. */
  get tail(): Log['tail'] {
    return this.#tail;
  }

  async saveReplicaState(text: string): Promise<void> {
    const { checkpointer, file, lifecycle, space } = this.#needs;
    await this.#saves.run(async () => {
      lifecycle.assertUsable();
      try {
        await space.withReserve(() => file.save(JSON.stringify(text)));
      } catch (error) {
        throw lifecycle.fail(error);
      }
      this.#text = text;
    });
    if (this.#tail === 'whole') return;
    this.#tail = 'whole';
    await lifecycle.exclusively(() => checkpointer.save('one')).catch(unlessFull);
  }

  idle(): Promise<void> {
    return this.#saves.idle();
  }
}
