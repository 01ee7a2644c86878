# Prometheus alert rules for the metrics of blockwatch. List this file under `rule_files`.
groups:
  - name: blockwatch
    rules:
      - alert: BlockwatchDeadlock
        expr: blockwatch_deadlock_duration_seconds{confidence="confirmed"} >= 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.kind }} at {{ $labels.site }} on {{ $labels.instance }}"
          description: Run `blockwatch dump` on the process before you restart it.

      - alert: BlockwatchSuspectedDeadlock
        expr: blockwatch_deadlock_duration_seconds{confidence="suspected"} >= 30
        labels:
          severity: critical
        annotations:
          summary: "suspected {{ $labels.kind }} at {{ $labels.site }} on {{ $labels.instance }}"
          description: Run `blockwatch dump` on the process before you restart it.

      - alert: BlockwatchWorkHeldUp
        expr: blockwatch_finding_duration_seconds{kind=~"blocking_pool_cascade|driver_starved|shutdown_blocked"} >= 30
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.kind }} at {{ $labels.site }} holds up unrelated work on {{ $labels.instance }}"

      - alert: BlockwatchDeadlockRisk
        expr: blockwatch_finding_duration_seconds{kind="deadlock_risk"} and on (instance, job) blockwatch_findings{kind="deadlock_risk"} > 0
        labels:
          severity: warning
        annotations:
          summary: "the checkout at {{ $labels.site }} will deadlock {{ $labels.instance }} under load"

      - alert: BlockwatchPoolSaturated
        expr: blockwatch_finding_duration_seconds{kind="pool_saturated"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "a pool on {{ $labels.instance }} is saturated by the holders at {{ $labels.site }}"

      - alert: BlockwatchLongHold
        expr: blockwatch_finding_duration_seconds{kind="long_hold"} >= 300
        labels:
          severity: warning
        annotations:
          summary: "a connection taken at {{ $labels.site }} on {{ $labels.instance }} has not come back"

      - alert: BlockwatchWorkersStalled
        expr: rate(blockwatch_stalled_milliseconds_total[5m]) / 1000 > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.site }} stalls over a tenth of a worker on {{ $labels.instance }}"

      - alert: BlockwatchStale
        expr: timestamp(blockwatch_updated_timestamp_seconds) - blockwatch_updated_timestamp_seconds > 120
        labels:
          severity: warning
        annotations:
          summary: "the blockwatch metrics of {{ $labels.instance }} are no longer updated"
