# A plain Prometheus rule file. Targets must have the labels namespace, pod and, on brokers, logtopic_dev_broker_set.
# Each alert has an entry of the same name in docs/how-to/runbook.md.
groups:
  - name: logtopic
    rules:
      # A partition whose copies are all down has no series, so the operator's verdict counts too.
      - alert: LogtopicNoLeader
        expr: |
          group by (namespace, logtopic_dev_broker_set, topic) (
            max by (namespace, logtopic_dev_broker_set, topic, partition) (logtopic_partition_writable) == 0
            or label_replace(
              label_replace(logtopic_operator_topic_unavailable == 1, "namespace", "$1", "topic_namespace", "(.*)"),
              "logtopic_dev_broker_set", "$1", "broker_set", "(.*)"
            )
          )
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'A partition of {{ $labels.namespace }}/{{ $labels.topic }} has no leader that takes writes.'
          runbook: docs/how-to/runbook.md#logtopicnoleader

      # The leader may have to keep a dead copy in its set, and a copy that is cut off may not know that it is out.
      - alert: LogtopicUnderReplicated
        expr: |
          count by (namespace, logtopic_dev_broker_set, topic) (
            max by (namespace, logtopic_dev_broker_set, topic, partition) (logtopic_partition_replicas)
              > sum by (namespace, logtopic_dev_broker_set, topic, partition) (logtopic_partition_in_sync)
            or max by (namespace, logtopic_dev_broker_set, topic, partition) (logtopic_partition_replicas)
              > min by (namespace, logtopic_dev_broker_set, topic, partition) (logtopic_partition_in_sync_replicas)
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Partitions of {{ $labels.namespace }}/{{ $labels.topic }} that lack an in-sync copy: {{ $value }}.'
          runbook: docs/how-to/runbook.md#logtopicunderreplicated

      # Volumes are sized to fill to 80%, so growth up to there is no news.
      - alert: LogtopicDiskFullSoon
        expr: |
          min by (namespace, logtopic_dev_broker_set, pod) (
            logtopic_disk_free_bytes / logtopic_disk_size_bytes < 0.1
            or logtopic_disk_free_bytes / logtopic_disk_size_bytes < 0.2
              and predict_linear(logtopic_disk_free_bytes[30m], 4 * 3600) < 0
          )
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'The volume of {{ $labels.namespace }}/{{ $labels.pod }} has {{ $value | humanizePercentage }} free.'
          runbook: docs/how-to/runbook.md#logtopicdiskfullsoon

      - alert: LogtopicTransactionOpen
        expr: |
          max by (namespace, logtopic_dev_broker_set, topic) (
            logtopic_partition_open_transaction_seconds and logtopic_partition_leader == 1
          ) > 3 * 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'A transaction has held up the readers of {{ $labels.namespace }}/{{ $labels.topic }} for {{ $value | humanizeDuration }}.'
          runbook: docs/how-to/runbook.md#logtopictransactionopen

      - alert: LogtopicArchiveBehind
        expr: |
          max by (namespace, logtopic_dev_broker_set, topic) (
            logtopic_partition_archive_lag_seconds > logtopic_partition_archive_interval_seconds + 10 * 60
            or logtopic_partition_archive_lag_seconds and logtopic_partition_archive_failing == 1
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The archive of {{ $labels.namespace }}/{{ $labels.topic }} fails or lags, and is {{ $value | humanizeDuration }} behind.'
          runbook: docs/how-to/runbook.md#logtopicarchivebehind

      - alert: LogtopicArchiveDamaged
        expr: max by (namespace, logtopic_dev_broker_set, topic) (logtopic_partition_archive_damaged_ranges) > 0
        labels: { severity: critical }
        annotations:
          summary: 'Records of {{ $labels.namespace }}/{{ $labels.topic }} are missing or damaged in its archive.'
          runbook: docs/how-to/runbook.md#logtopicarchivedamaged

      - alert: LogtopicGroupLagging
        expr: max by (namespace, logtopic_dev_broker_set, topic, group) (logtopic_group_lag_seconds) > 15 * 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.namespace }}/{{ $labels.topic }}.'
          runbook: docs/how-to/runbook.md#logtopicgrouplagging

      # Comparing with the lag keeps it quiet for a group that keeps up with a short retention.
      - alert: LogtopicUnreadDataExpiring
        expr: |
          min by (namespace, logtopic_dev_broker_set, topic, group) (
            logtopic_group_retention_headroom_seconds < 6 * 3600 < logtopic_group_lag_seconds
            or 0 * (logtopic_group_expired_records > 0)
          )
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'Retention overtakes group {{ $labels.group }} on {{ $labels.namespace }}/{{ $labels.topic }} in {{ $value | humanizeDuration }}.'
          runbook: docs/how-to/runbook.md#logtopicunreaddataexpiring

      - alert: LogtopicGroupPastEnd
        expr: max by (namespace, logtopic_dev_broker_set, topic, group) (logtopic_group_offsets_past_end) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'Group {{ $labels.group }} is {{ $value }} offsets past the end of {{ $labels.namespace }}/{{ $labels.topic }}.'
          runbook: docs/how-to/runbook.md#logtopicgrouppastend

      # It lingers, since a repair may take less time than anyone needs to notice.
      - alert: LogtopicDamageFound
        expr: |
          group by (namespace, logtopic_dev_broker_set, pod, topic) (
            max_over_time(logtopic_partition_damaged_ranges[15m]) > 0
            or increase(logtopic_storage_failures_total[15m]) > 0
          )
        labels: { severity: critical }
        annotations:
          summary: 'The disk of {{ $labels.namespace }}/{{ $labels.pod }} has damaged, or failed to store, records of {{ $labels.topic }}.'
          runbook: docs/how-to/runbook.md#logtopicdamagefound

      - alert: LogtopicSlowFsync
        expr: |
          histogram_quantile(
            0.99,
            sum by (namespace, logtopic_dev_broker_set, pod, le) (rate(logtopic_fsync_duration_seconds_bucket[5m]))
          ) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'The slowest 1% of syncs on {{ $labels.namespace }}/{{ $labels.pod }} take over {{ $value | humanizeDuration }}.'
          runbook: docs/how-to/runbook.md#logtopicslowfsync

      # A broker that has no peer believes its clock an hour after a jump, so this must come well before that.
      - alert: LogtopicClockSkew
        expr: max by (namespace, logtopic_dev_broker_set, pod) (abs(logtopic_clock_skew_seconds)) > 5
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'The clock of {{ $labels.namespace }}/{{ $labels.pod }} is off by {{ $value | humanizeDuration }}.'
          runbook: docs/how-to/runbook.md#logtopicclockskew

      # A certificate is renewed with a third of its life left, which for a short one is less than 14 days.
      - alert: LogtopicCertificateExpiring
        expr: |
          min by (namespace, logtopic_dev_broker_set) (
            logtopic_certificate_expiry_timestamp_seconds - time() < 14 * 86400
              < (logtopic_certificate_expiry_timestamp_seconds - logtopic_certificate_start_timestamp_seconds) / 4
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'The certificate of {{ $labels.namespace }}/{{ $labels.logtopic_dev_broker_set }} expires in {{ $value | humanizeDuration }}.'
          runbook: docs/how-to/runbook.md#logtopiccertificateexpiring

      # A broker set that keeps failing is tried again at least once a minute.
      - alert: LogtopicReconcileFailing
        expr: |
          sum by (namespace) (increase(logtopic_operator_reconciles_total{result="error"}[5m])) > 3
          or sum by (namespace) (increase(logtopic_operator_watch_errors_total[5m])) > 3
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'The operator in {{ $labels.namespace }} keeps failing, so changes to topics may not be carried out.'
          runbook: docs/how-to/runbook.md#logtopicreconcilefailing
