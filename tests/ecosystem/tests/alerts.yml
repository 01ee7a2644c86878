# For `promtool test rules`: one instance has every fault, and on the other each is brief or over.
rule_files: [../../../docs/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'blockwatch_deadlock_duration_seconds{instance="sick",confidence="confirmed"}', values: 0+60x15 }
      - { series: 'blockwatch_deadlock_duration_seconds{instance="sick",confidence="suspected"}', values: 0+60x15 }
      - { series: 'blockwatch_finding_duration_seconds{instance="sick",kind="blocking_pool_cascade"}', values: 0+60x15 }
      - { series: 'blockwatch_finding_duration_seconds{instance="sick",kind="deadlock_risk"}', values: 0+60x15 }
      - { series: 'blockwatch_findings{instance="sick",kind="deadlock_risk"}', values: 1+0x15 }
      - { series: 'blockwatch_finding_duration_seconds{instance="sick",kind="pool_saturated"}', values: 3+0x15 }
      - { series: 'blockwatch_finding_duration_seconds{instance="sick",kind="long_hold"}', values: 0+60x15 }
      - { series: 'blockwatch_stalled_milliseconds_total{instance="sick"}', values: 0+30000x15 }
      - { series: 'blockwatch_updated_timestamp_seconds{instance="sick"}', values: 0+0x15 }
      - { series: 'blockwatch_deadlock_duration_seconds{instance="well",confidence="confirmed"}', values: 5 0+0x14 }
      - { series: 'blockwatch_deadlock_duration_seconds{instance="well",confidence="suspected"}', values: 2+0x15 }
      - { series: 'blockwatch_finding_duration_seconds{instance="well",kind="blocking_pool_cascade"}', values: 1+0x15 }
      - { series: 'blockwatch_finding_duration_seconds{instance="well",kind="deadlock_risk"}', values: 0+0x15 }
      - { series: 'blockwatch_findings{instance="well",kind="deadlock_risk"}', values: 0+0x15 }
      - { series: 'blockwatch_finding_duration_seconds{instance="well",kind="pool_saturated"}', values: 0+0x13 3 3 }
      - { series: 'blockwatch_finding_duration_seconds{instance="well",kind="long_hold"}', values: 6+0x15 }
      - { series: 'blockwatch_stalled_milliseconds_total{instance="well"}', values: 0+100x15 }
      - { series: 'blockwatch_updated_timestamp_seconds{instance="well"}', values: 0+60x15 }
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 15m
        exp_samples:
          - { labels: '{instance="sick"}', value: 8 }
