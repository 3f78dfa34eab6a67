import { MAX_GROUP_TOPICS, MAX_SESSION_TIMEOUT_MS, MIN_SESSION_TIMEOUT_MS } from '../../protocol/messages/group.ts';
import type { FetchOptions } from '../consumer/fetcher.ts';
import { checkName, toTarget } from './admin.ts';
import type { GroupCallbacks } from './assignment.ts';
import type { Membership } from './session.ts';
import { invalid, topicName, wholeNumber } from '../options.ts';
import { checkPosition } from '../consumer/position.ts';
import type { Position } from '../consumer/position.ts';

export interface GroupConsumeOptions extends FetchOptions, GroupCallbacks {
  group: string;
  /** One topic, or several of the same broker set. */
  topic: string | readonly string[];
  /** Where the group starts in a topic that it has never read; default `earliest`. */
  from?: Position | undefined;
  /** `auto`, the default, commits each batch after the loop's body has finished with it. */
  commit?: 'auto' | 'manual' | undefined;
  /** The least time between automatic commits. Default 250. */
  commitIntervalMs?: number | undefined;
  /** A fixed name, such as a StatefulSet pod's, under which the member keeps its partitions across a restart. */
  name?: string | undefined;
  /** How long the member may be silent, or away under its name, before its partitions move. Default 10,000. */
  sessionTimeoutMs?: number | undefined;
  /** Delete the group once it has had no members for this long. By default it stays. */
  expireAfterMs?: number | undefined;
  /** End the loop once each of the member's partitions is read to where it ended when the member got it. */
  untilEnd?: boolean | undefined;
  /** Like `close`, but the loop throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

export function checkMembership(options: GroupConsumeOptions): Membership {
  const { group, topic, from = 'earliest', name, sessionTimeoutMs = 10_000, expireAfterMs } = options;
  const topics = [...new Set([topic].flat())].map(topicName);
  if (topics.length === 0 || topics.length > MAX_GROUP_TOPICS) {
    throw invalid('topic', `a list of ${topics.length}`, `a name, or a list of 1 to ${MAX_GROUP_TOPICS}`);
  }
  for (const option of ['partitions', 'offsets', 'topicId']) {
    const value = (options as unknown as Record<string, unknown>)[option];
    if (value !== undefined) throw invalid(option, value, 'left out in a group, which picks partitions and offsets');
  }
  return {
    group: checkName('group', group),
    name: name === undefined ? name : checkName('name', name),
    topics,
    start: toTarget(checkPosition('from', from)),
    sessionTimeoutMs: wholeNumber('sessionTimeoutMs', sessionTimeoutMs, MIN_SESSION_TIMEOUT_MS, MAX_SESSION_TIMEOUT_MS),
    expireAfterMs: expireAfterMs === undefined ? expireAfterMs : wholeNumber('expireAfterMs', expireAfterMs, 1),
  };
}
