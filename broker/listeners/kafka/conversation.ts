import { giveBack } from '../../../util/buffer-pool.ts';
import { sleep } from '../../../util/clock.ts';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import { MAX_MESSAGE_BYTES } from '../../../protocol/frame.ts';
import type { Service } from '../../service/service.ts';
import type { Identity } from '../../service/session.ts';
import type { Account } from '../../net/memory-budget.ts';
import type { Part } from '../../net/outbox.ts';
import { PRICES } from '../../net/prices.ts';
import { apis, decodeRequest, encodeResponse, isOffered } from './codec/apis.ts';
import type { ApiName, Header, KafkaRequest, KafkaResponse } from './codec/apis.ts';
import { MAX_ITEMS } from './codec/bytes.ts';
import { accessHandlers } from './handlers/access.ts';
import { clusterHandlers } from './handlers/cluster.ts';
import { commitHandlers } from './handlers/commits.ts';
import { configHandlers } from './handlers/configs.ts';
import { consumerGroupHandlers } from './handlers/consumer-groups.ts';
import { declaredHandlers } from './handlers/declared.ts';
import { Code } from './codec/errors.ts';
import { Fetcher } from './handlers/fetch.ts';
import { groupAdminHandlers } from './handlers/group-admin.ts';
import { membershipHandlers } from './handlers/membership.ts';
import { offsetHandlers } from './handlers/offsets.ts';
import { partitionHandlers } from './handlers/partitions.ts';
import { transactionAdminHandlers } from './handlers/transaction-admin.ts';
import { FEATURES, transactionHandlers } from './handlers/transactions.ts';
import { Peer } from './peer.ts';
import type { KafkaAddress } from './peer.ts';
import { produce } from './handlers/produce.ts';
import { topicHandlers } from './handlers/topics.ts';
import { MECHANISMS, tokenIn } from './handlers/sasl.ts';

/** The broker behind the listener. */
export interface KafkaBackend {
  readonly service: Pick<Service, 'guarded' | 'authenticate' | 'openSession'>;
  readonly addressOf: (broker: number) => KafkaAddress;
}

export interface Answer {
  /** A whole frame, or nothing for a write with acks=0. */
  readonly parts: Part[];
  /** Why the connection must end once these are sent. */
  readonly last?: LogtopicError | undefined;
  /** Of a write that has timed out: resolves when the service has let go of its batches. */
  readonly overdue?: Promise<unknown> | undefined;
}

export interface ConversationEvents {
  /** Again with each new token, which is always of the same identity. */
  admitted(identity: Identity | undefined): void;
  /** The caller's token has expired, or a right is withdrawn. */
  readonly ended: (error: LogtopicError) => void;
}

/** Until it has shown a token, a caller gets no more memory than one needs. */
const MAX_UNAUTHENTICATED_BYTES = 32 * 1024;

const STARTING_WAIT_MS = 10_000;
const STARTING_POLL_MS = 10;

const ADVERTISED = Object.values(apis)
  .map(({ key, versions: [first, last] }) => ({ key, first, last }))
  .sort((a, b) => a.key - b.key);

const statelessHandlers = {
  ...clusterHandlers,
  ...configHandlers,
  ...topicHandlers,
  ...consumerGroupHandlers,
  ...offsetHandlers,
  ...membershipHandlers,
  ...commitHandlers,
  ...groupAdminHandlers,
  ...partitionHandlers,
  ...accessHandlers,
  ...declaredHandlers,
  ...transactionHandlers,
  ...transactionAdminHandlers,
};

/** Those whose answer may be far longer than the request. */
const LISTINGS = new Set<string>([
  'listGroups',
  'describeGroups',
  'consumerGroupDescribe',
  'listTransactions',
  'describeTransactions',
  ...Object.keys({ ...partitionHandlers, ...accessHandlers }),
]);

interface Admitted {
  readonly identity: Identity | undefined;
  readonly peer: Peer;
  readonly fetcher: Fetcher;
}

/** The broker's side of Kafka's protocol for one connection: frames in, frames out, and no socket. */
export class Conversation {
  readonly #backend: KafkaBackend;
  readonly #host: string;
  readonly #account: Account;
  readonly #events: ConversationEvents;
  #admitted: Admitted | undefined;
  /** Between a SASL handshake and its token. After the first version's, the token comes in a bare frame. */
  #sasl: { mechanism: string; bare: boolean } | undefined;
  #squeezed = false;
  #closed = false;

  constructor(backend: KafkaBackend, host: string, account: Account, events: ConversationEvents) {
    this.#account = account;
    this.#backend = backend;
    this.#host = host;
    this.#events = events;
  }

  get unauthenticated(): boolean {
    return this.#backend.service.guarded && !this.#admitted;
  }

  /** A request is open that the memory budget had no room for, so the next must wait. */
  get squeezed(): boolean {
    return this.#squeezed;
  }

  get maxFrameBytes(): number {
    return this.unauthenticated ? MAX_UNAUTHENTICATED_BYTES : MAX_MESSAGE_BYTES;
  }

  /** Only writes may overlap, and only each other. */
  isWrite(frame: Uint8Array): boolean {
    return frame[0] === 0 && frame[1] === apis.produce.key && !this.#sasl;
  }

  /** Takes over the frame. If it rejects, the protocol has no way to say why: end the connection. */
  async answer(frame: Uint8Array): Promise<Answer> {
    if (this.#sasl?.bare) {
      await this.#authenticate(this.#sasl.mechanism, frame);
      // An empty frame says that the token holds.
      return { parts: [new Uint8Array(4)] };
    }
    const left = { items: MAX_ITEMS };
    const { header, request } = decodeRequest(frame, left);
    const account = this.#account;
    const price = priceOf(header.name, MAX_ITEMS - left.items, frame.length);
    if (header.name === 'produce' && !account.budget.takesWrites(account)) throw account.budget.refuse('unanswered');
    const paid = account.take('requests', price);
    if (!paid && !account.takeOne(price)) throw account.budget.refuse('requests');
    this.#squeezed ||= !paid;
    const release = (): void => account.add('requests', -price);
    const job = describesGroups(header, request) ? account.budget.reserveForGroups(account) : undefined;
    let answer: Answer | undefined;
    try {
      if (job) await job.granted;
      return (answer = await this.#answer(frame, header, request));
    } finally {
      job?.release();
      if (!paid) this.#squeezed = false;
      if (answer?.overdue) void answer.overdue.then(release);
      else release();
    }
  }

  async #answer(frame: Uint8Array, header: Header, request: unknown): Promise<Answer> {
    if (header.name === 'saslHandshake') return this.#handshake(request as KafkaRequest<'saslHandshake'>, header);
    if (header.name === 'saslAuthenticate') return this.#token(request as KafkaRequest<'saslAuthenticate'>, header);
    if (header.name === 'produce') {
      const { peer } = this.#caller();
      const { response, stored, overdue } = await produce(request as KafkaRequest<'produce'>, header, peer);
      // An acknowledged batch has been written. After a refusal, its write may still be queued.
      if (stored) giveBack(frame);
      return { parts: response ? encodeResponse(header, response) : [], overdue };
    }
    return { parts: encodeResponse(header, await this.#dispatch(header.name, request as never, header)) };
  }

  /** No more will be asked, so nothing is worth waiting for. */
  hurry(): void {
    this.#admitted?.fetcher.hurry();
  }

  close(): void {
    this.#closed = true;
    this.hurry();
    this.#admitted?.fetcher.close();
    this.#admitted?.peer.close();
  }

  #dispatch(name: Exclude<ApiName, 'produce' | `sasl${string}`>, request: never, header: Header): unknown {
    if (name === 'apiVersions')
      return { error: isOffered(header) ? 0 : Code.UNSUPPORTED_VERSION, apis: ADVERTISED, ...FEATURES };
    const { peer, fetcher } = this.#caller();
    if (name === 'fetch') return fetcher.fetch(request, header);
    const answer = (): unknown => statelessHandlers[name](request, header, peer);
    return peer.session.context.replicas.listed ? answer() : this.#untilListed(peer).then(answer);
  }

  /** Kafka opens its port only when it can answer, so its clients take a starting broker's refusal for a failure. */
  async #untilListed({ session: { context } }: Peer): Promise<void> {
    const { clock } = context.system;
    const deadline = clock.elapsed() + STARTING_WAIT_MS;
    while (!context.replicas.listed && !this.#closed && clock.elapsed() < deadline)
      await sleep(clock, STARTING_POLL_MS);
  }

  #caller(): Admitted {
    if (this.#sasl || this.unauthenticated) {
      const fix = 'Set security.protocol to SASL_SSL or SASL_PLAINTEXT, with PLAIN or OAUTHBEARER.';
      throw new LogtopicError('UNAUTHENTICATED', `This broker asks for a token. ${fix}`);
    }
    return this.#admitted ?? this.#admit(undefined);
  }

  #handshake({ mechanism }: KafkaRequest<'saslHandshake'>, header: Header): Answer {
    const refusal = this.#sasl ? Code.ILLEGAL_SASL_STATE : Code.UNSUPPORTED_SASL_MECHANISM;
    const error = !this.#sasl && MECHANISMS.includes(mechanism) ? Code.NONE : refusal;
    const parts = encodeResponse(header, { error, mechanisms: MECHANISMS } satisfies KafkaResponse<'saslHandshake'>);
    this.#sasl = { mechanism, bare: header.version === 0 };
    if (error === Code.NONE) return { parts };
    return { parts, last: new LogtopicError('UNAUTHENTICATED', `Start SASL once, with ${MECHANISMS.join(' or ')}.`) };
  }

  async #token({ bytes }: KafkaRequest<'saslAuthenticate'>, header: Header): Promise<Answer> {
    const answer = (response: KafkaResponse<'saslAuthenticate'>, last?: LogtopicError): Answer => ({
      parts: encodeResponse(header, response),
      last,
    });
    if (!this.#sasl) {
      const last = new LogtopicError('UNAUTHENTICATED', 'A SASL handshake must come before the token.');
      return answer({ error: Code.ILLEGAL_SASL_STATE, message: last.message }, last);
    }
    try {
      const { expiresAt } = (await this.#authenticate(this.#sasl.mechanism, bytes)) ?? {};
      // Clients show a new token before this is up, on the same connection.
      return answer({ lifetimeMs: expiresAt === undefined ? 0 : Math.max(1, Math.floor(expiresAt - Date.now())) });
    } catch (cause) {
      const error = toLogtopicError(cause);
      // Clients take any refusal here for final, but connect again after a hang-up.
      if (error.retriable) throw error;
      return answer({ error: Code.SASL_AUTHENTICATION_FAILED, message: error.message.slice(0, 1000) }, error);
    }
  }

  async #authenticate(mechanism: string, message: Uint8Array): Promise<Identity | undefined> {
    const identity = await this.#backend.service.authenticate(tokenIn(mechanism, message));
    const before = this.#admitted;
    if (before && before.identity?.name !== identity?.name) {
      throw new LogtopicError('UNAUTHENTICATED', 'A connection cannot change its identity. Open another.');
    }
    before?.fetcher.close();
    before?.peer.close();
    this.#admit(identity);
    this.#sasl = undefined;
    return identity;
  }

  #admit(identity: Identity | undefined): Admitted {
    if (this.#closed) throw new LogtopicError('CONNECTION_LOST', 'The connection has ended.');
    const session = this.#backend.service.openSession(identity, { ended: this.#events.ended });
    const peer = new Peer(session, this.#host, this.#backend);
    try {
      this.#events.admitted(identity);
    } catch (error) {
      peer.close();
      throw error;
    }
    return (this.#admitted = { identity, peer, fetcher: new Fetcher(peer, this.#account) });
  }
}

/** Whether the answer may repeat all that the groups store. */
function describesGroups({ name }: Header, request: unknown): boolean {
  return (
    name === 'describeGroups' ||
    name === 'consumerGroupDescribe' ||
    name === 'listTransactions' ||
    name === 'describeTransactions' ||
    (name === 'offsetFetch' && (request as KafkaRequest<'offsetFetch'>).groups.length > 1)
  );
}

/** Of a decoded request, until it is answered. The batches of a write are counted as received bytes. */
function priceOf(name: ApiName, items: number, frameBytes: number): number {
  // Both have a cap, so that the largest request fits beside its own frame.
  if (name === 'produce') return Math.min(items * PRICES.kafkaWrite, MAX_ITEMS * PRICES.kafkaWrite - frameBytes);
  const listing = LISTINGS.has(name) ? PRICES.listing : 0;
  const texts = Math.min(2 * frameBytes, MAX_MESSAGE_BYTES);
  return Math.max(PRICES.request, listing + items * PRICES.kafkaItem + texts);
}
