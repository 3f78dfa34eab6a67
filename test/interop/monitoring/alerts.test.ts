import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { tempDir } from '../../support/temp.ts';

const RULES = fileURLToPath(new URL('../../../charts/logtopic/files/alerts.yaml', import.meta.url));
const rules = parse(readFileSync(RULES, 'utf8')).groups[0].rules;

const SET = { namespace: 'shop', logtopic_dev_broker_set: 'orders' };
const TOPIC = { ...SET, topic: 'orders' };
const POD = { ...SET, pod: 'orders-0' };
const GROUP = { ...TOPIC, group: 'billing' };
const OPERATOR = { namespace: 'system' };
const copy = (broker: number) => ({ ...TOPIC, partition: 0, pod: `orders-${broker}` });
const [GiB, DAY] = [2 ** 30, 86_400];

/** One sample a minute: 30 minutes of health, 30 of trouble, and 30 of health. `_` is a missing sample. */
const phases = (well: number, ill: number | '_') => `${well}x29 ${ill === '_' ? '_x30' : `${ill}x29`} ${well}x30`;
/** A counter that rises by so much each minute. */
const rising = (well: number, ill: number) => `0+${well}x29 ${30 * well}+${ill}x29 ${30 * (well + ill)}+${well}x30`;

interface Case {
  alert: string;
  when: string;
  series: [name: string, labels: object, values: string][];
  /** Absent: it must stay quiet. */
  fires?: [labels: object, summary: string];
}

const noLeader: Case['fires'] = [TOPIC, 'A partition of shop/orders has no leader that takes writes.'];
const underReplicated: Case['fires'] = [TOPIC, 'Partitions of shop/orders that lack an in-sync copy: 1.'];
const damage: Case['fires'] = [
  { ...POD, topic: 'orders' },
  'The disk of shop/orders-0 has damaged, or failed to store, records of orders.',
];
const failing: Case['fires'] = [
  OPERATOR,
  'The operator in system keeps failing, so changes to topics may not be carried out.',
];
const disk = (free: string): Case['series'] => [
  ['disk_size_bytes', POD, `${100 * GiB}x90`],
  ['disk_free_bytes', POD, free],
];

const CASES: Case[] = [
  ...[
    { when: 'uploads fail', lag: 120, failing: 1, behind: '2m 0s' },
    { when: 'uploads do not keep up', lag: 900, failing: 0, behind: '15m 0s' },
    { when: 'the next upload is not due yet', lag: 50, failing: 0 },
  ].map(({ when, lag, failing, behind }): Case => ({
    alert: 'LogtopicArchiveBehind',
    when,
    series: [
      ['partition_archive_lag_seconds', copy(0), phases(0, lag)],
      ['partition_archive_interval_seconds', copy(0), '60x90'],
      ['partition_archive_failing', copy(0), phases(0, failing)],
    ],
    ...(behind && { fires: [TOPIC, `The archive of shop/orders fails or lags, and is ${behind} behind.`] }),
  })),
  {
    alert: 'LogtopicArchiveDamaged',
    when: 'a leader has found an object missing',
    series: [['partition_archive_damaged_ranges', copy(0), phases(0, 1)]],
    fires: [TOPIC, 'Records of shop/orders are missing or damaged in its archive.'],
  },
  {
    alert: 'LogtopicArchiveDamaged',
    when: 'nothing is missing',
    series: [['partition_archive_damaged_ranges', copy(0), '0x90']],
  },
  {
    alert: 'LogtopicTransactionOpen',
    when: 'a leader has had a transaction open for ten minutes',
    series: [
      ['partition_open_transaction_seconds', copy(0), phases(2, 600)],
      ['partition_leader', copy(0), '1x90'],
    ],
    fires: [TOPIC, 'A transaction has held up the readers of shop/orders for 10m 0s.'],
  },
  {
    alert: 'LogtopicTransactionOpen',
    when: 'only a follower that is behind has it open',
    series: [
      ['partition_open_transaction_seconds', copy(1), phases(2, 600)],
      ['partition_leader', copy(1), '0x90'],
    ],
  },
  {
    alert: 'LogtopicNoLeader',
    when: 'no running copy takes writes',
    series: [
      ['partition_writable', copy(0), phases(1, '_')],
      ['partition_writable', copy(1), '0x90'],
    ],
    fires: noLeader,
  },
  {
    alert: 'LogtopicNoLeader',
    when: 'every broker is down',
    series: [
      ['partition_writable', copy(0), phases(1, '_')],
      [
        'operator_topic_unavailable',
        { ...OPERATOR, topic_namespace: 'shop', broker_set: 'orders', topic: 'orders' },
        phases(0, 1),
      ],
    ],
    fires: noLeader,
  },
  {
    alert: 'LogtopicNoLeader',
    when: 'leadership moves',
    series: [
      ['partition_writable', copy(0), phases(1, 0)],
      ['partition_writable', copy(1), phases(0, 1)],
    ],
  },
  {
    alert: 'LogtopicUnderReplicated',
    when: 'a dead copy has to stay in the set',
    series: [
      ['partition_replicas', copy(0), '2x90'],
      ['partition_in_sync_replicas', copy(0), '2x90'],
      ['partition_in_sync', copy(0), '1x90'],
      ['partition_in_sync', copy(1), phases(1, '_')],
    ],
    fires: underReplicated,
  },
  {
    alert: 'LogtopicUnderReplicated',
    when: 'a copy does not know that it is out',
    series: [
      ['partition_replicas', copy(0), '2x90'],
      ['partition_in_sync_replicas', copy(0), phases(2, 1)],
      ['partition_in_sync', copy(0), '1x90'],
      ['partition_in_sync', copy(1), '1x90'],
    ],
    fires: underReplicated,
  },
  {
    alert: 'LogtopicDiskFullSoon',
    when: 'little is free',
    series: disk(phases(50 * GiB, 5 * GiB)),
    fires: [POD, 'The volume of shop/orders-0 has 5% free.'],
  },
  {
    alert: 'LogtopicDiskFullSoon',
    when: 'it fills fast',
    series: disk(`${50 * GiB}x29 ${20 * GiB}-${GiB / 5}x29 ${50 * GiB}x30`),
    fires: [POD, 'The volume of shop/orders-0 has 15% free.'],
  },
  { alert: 'LogtopicDiskFullSoon', when: 'it stays as full as it was sized to be', series: disk(`${19 * GiB}x90`) },
  {
    alert: 'LogtopicGroupLagging',
    when: 'a group is far behind',
    series: [['group_lag_seconds', GROUP, phases(2, 1200)]],
    fires: [GROUP, 'Group billing is 20m 0s behind on shop/orders.'],
  },
  {
    alert: 'LogtopicUnreadDataExpiring',
    when: 'retention draws near',
    series: [
      ['group_lag_seconds', GROUP, phases(0, DAY - 600)],
      ['group_retention_headroom_seconds', GROUP, phases(DAY, 600)],
    ],
    fires: [GROUP, 'Retention overtakes group billing on shop/orders in 10m 0s.'],
  },
  {
    alert: 'LogtopicUnreadDataExpiring',
    when: 'retention has overtaken the group',
    series: [['group_expired_records', GROUP, phases(0, 7)]],
    fires: [GROUP, 'Retention overtakes group billing on shop/orders in 0s.'],
  },
  {
    alert: 'LogtopicUnreadDataExpiring',
    when: 'a group keeps up with a short retention',
    series: [
      ['group_lag_seconds', GROUP, '5x90'],
      ['group_retention_headroom_seconds', GROUP, '3595x90'],
    ],
  },
  {
    alert: 'LogtopicGroupPastEnd',
    when: "a group's offset is past the end",
    series: [['group_offsets_past_end', GROUP, phases(0, 7)]],
    fires: [GROUP, 'Group billing is 7 offsets past the end of shop/orders.'],
  },
  {
    alert: 'LogtopicDamageFound',
    when: 'damage was found and repaired at once',
    series: [['partition_damaged_ranges', copy(0), '0x44 1 0x44']],
    fires: damage,
  },
  {
    alert: 'LogtopicDamageFound',
    when: 'a write failed',
    series: [['storage_failures_total', { ...POD, topic: 'orders' }, '0x44 1x45']],
    fires: damage,
  },
  ...[8 * DAY, -8 * DAY].map((skew): Case => ({
    alert: 'LogtopicClockSkew',
    when: `one clock is off by ${skew} s`,
    series: [
      ['clock_skew_seconds', POD, phases(0, skew)],
      ['clock_skew_seconds', { ...SET, pod: 'orders-1' }, '0x90'],
    ],
    fires: [POD, 'The clock of shop/orders-0 is off by 8d 0h 0m 0s.'],
  })),
  { alert: 'LogtopicClockSkew', when: 'clocks differ a little', series: [['clock_skew_seconds', POD, phases(0, 2)]] },
  {
    alert: 'LogtopicSlowFsync',
    when: 'syncs are slow',
    series: [
      ['fsync_duration_seconds_bucket', { ...POD, le: '0.01' }, rising(100, 0)],
      ['fsync_duration_seconds_bucket', { ...POD, le: '1' }, rising(100, 0)],
      ['fsync_duration_seconds_bucket', { ...POD, le: '2.5' }, rising(100, 100)],
      ['fsync_duration_seconds_bucket', { ...POD, le: '+Inf' }, rising(100, 100)],
    ],
    fires: [POD, 'The slowest 1% of syncs on shop/orders-0 take over 2.485s.'],
  },
  {
    alert: 'LogtopicCertificateExpiring',
    when: 'it is not renewed',
    series: [
      ['certificate_start_timestamp_seconds', POD, phases(0, -87 * DAY)],
      ['certificate_expiry_timestamp_seconds', POD, phases(90 * DAY, 3 * DAY + 55 * 60)],
    ],
    fires: [SET, 'The certificate of shop/orders expires in 3d 0h 0m 0s.'],
  },
  {
    alert: 'LogtopicCertificateExpiring',
    when: 'a short one is not yet due for renewal',
    series: [
      ['certificate_start_timestamp_seconds', POD, `${-4 * DAY}x90`],
      ['certificate_expiry_timestamp_seconds', POD, `${3 * DAY}x90`],
    ],
  },
  {
    alert: 'LogtopicReconcileFailing',
    when: 'a broker set fails once a minute',
    series: [['operator_reconciles_total', { ...OPERATOR, result: 'error' }, rising(0, 1)]],
    fires: failing,
  },
  {
    alert: 'LogtopicReconcileFailing',
    when: 'it cannot watch',
    series: [['operator_watch_errors_total', { ...OPERATOR, kind: 'Pod' }, rising(0, 2)]],
    fires: failing,
  },
  {
    alert: 'LogtopicReconcileFailing',
    when: 'passes succeed',
    series: [['operator_reconciles_total', { ...OPERATOR, result: 'success' }, rising(9, 9)]],
  },
];

test.each(CASES.map((one) => ({ ...one, does: one.fires ? 'fires and clears' : 'stays quiet' })))(
  '$alert $does when $when',
  ({ alert, series, fires }) => {
    const { severity } = rules.find((rule) => rule.alert === alert).labels;
    const runbook = `docs/how-to/runbook.md#${alert.toLowerCase()}`;
    const firing = fires
      ? [{ exp_labels: { ...fires[0], severity }, exp_annotations: { summary: fires[1], runbook } }]
      : [];
    const input = series.map(([name, labels, values]) => {
      const pairs = Object.entries(labels).map(([label, value]) => `${label}="${value}"`);
      return { series: `logtopic_${name}{${pairs.join(',')}}`, values };
    });
    const checks = Object.entries({ '29m': [], '55m': firing, '89m': [] }).map(([time, alerts]) => ({
      eval_time: time,
      alertname: alert,
      exp_alerts: alerts,
    }));
    const file = join(tempDir(), 'test.yaml');
    const tests = [{ interval: '1m', input_series: input, alert_rule_test: checks }];
    writeFileSync(file, stringify({ rule_files: [RULES], tests }, { aliasDuplicateObjects: false }));
    const { status, stdout, stderr, error } = spawnSync('promtool', ['test', 'rules', file], { encoding: 'utf8' });
    expect(status, error?.message ?? stdout + stderr).toBe(0);
  },
);

test('every alert has a case in which it fires', () => {
  expect(new Set(CASES.filter(({ fires }) => fires).map(({ alert }) => alert))).toEqual(
    new Set(rules.map(({ alert }) => alert)),
  );
});
