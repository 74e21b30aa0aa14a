# promtool test rules alerts.test.yml
# Each case lists all that fires, so an alert that should be quiet fails it too.
rule_files: [alerts.yml]
tests:
  - name: a healthy pool is quiet, though one indexer is frozen and another nearly full
    interval: 1m
    input_series:
      - { series: 'usher_start_time_seconds', values: 1x90 }
      - { series: 'up{job="usher-host"}', values: 1x90 }
      - { series: 'up{job="other"}', values: 0x90 }
      - { series: 'usher_replication', values: 2x90 }
      - { series: 'usher_indexer_state{indexer="a", state="frozen"}', values: 1x90 }
      - { series: 'usher_indexer_state{indexer="b", state="open"}', values: 1x90 }
      - { series: 'usher_indexer_state{indexer="c", state="open"}', values: 1x90 }
      - { series: 'usher_indexer_full_in_seconds{indexer="b"}', values: 3600x90 }
      - { series: 'usher_publishers_waiting', values: 0x90 }
      - { series: 'usher_publishers_with_gaps', values: 0x90 }
      - { series: 'usher_indexer_publishers_with_gaps', values: 0x90 }
      - { series: 'usher_concerns{severity="warning"}', values: 1x90 }
      - { series: 'usher_announces_evicted_total', values: 7x90 }
      - { series: 'usher_config_error', values: 0x90 }
      - { series: 'usher_decisions_total{kind="freeze", result="ok"}', values: 0+12x90 }
      - { series: 'usher_gateway_backend_up', values: 1x90 }
      - { series: 'usher_gateway_lookups_total{result="hit"}', values: 0+99x90 }
      - { series: 'usher_gateway_lookups_total{result="outage"}', values: 0+1x90 }
    promql_expr_test:
      - expr: &firing sum by (alertname, indexer, kind) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples: []

  - name: a relay has no pool to complain of
    interval: 1m
    input_series:
      - { series: 'usher_start_time_seconds', values: 1x90 }
      - { series: 'usher_replication', values: 1x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 80m
        exp_samples: []

  - name: a host that stays away is reported, and a restart is not
    interval: 1m
    input_series:
      - { series: 'usher_start_time_seconds', values: 1 stale _ 2x5 stale }
      - { series: 'up{job="usher-host"}', values: 1 0 0 1x5 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="UsherHostAbsent"}', value: 1 }
          - { labels: '{alertname="UsherTargetDown"}', value: 1 }

  - name: an outage pages for what it is, and other critical concerns page too
    interval: 1m
    input_series:
      - { series: 'usher_start_time_seconds', values: 1x90 }
      - { series: 'usher_indexer_state{indexer="a", state="offline"}', values: 1x20 stale }
      - { series: 'usher_publishers_waiting', values: 3x20 0x20 }
      - { series: 'usher_concerns{severity="critical"}', values: 2x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="UsherIndexerOffline", indexer="a"}', value: 1 }
          - { labels: '{alertname="UsherPublishersWaiting"}', value: 1 }
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="UsherNeedsAttention"}', value: 1 }

  - name: the pool runs out of room
    interval: 1m
    input_series:
      - { series: 'usher_start_time_seconds', values: 1x90 }
      - { series: 'usher_replication', values: 1x90 }
      - { series: 'usher_indexer_state{indexer="a", state="frozen"}', values: 1x90 }
      - { series: 'usher_indexer_state{indexer="b", state="open"}', values: 1x65 stale }
      - { series: 'usher_indexer_state{indexer="b", state="cordoned"}', values: _x66 1x24 }
      - { series: 'usher_indexer_full_in_seconds{indexer="b"}', values: 3600x90 }
    promql_expr_test:
      - expr: *firing
        eval_time: 62m
        exp_samples:
          - { labels: '{alertname="UsherPoolFullSoon"}', value: 1 }
      - expr: *firing
        eval_time: 85m
        exp_samples:
          - { labels: '{alertname="UsherTooFewOpenIndexers"}', value: 1 }

  - name: a gap that lasts is reported once, and one that is soon filled is not
    interval: 1m
    input_series:
      - { series: 'usher_start_time_seconds', values: 1x90 }
      - { series: 'usher_publishers_with_gaps{job="usher-host"}', values: 1x20 0x9 2x39 0x19 }
      - { series: 'usher_indexer_publishers_with_gaps{job="usher-indexer"}', values: 1x20 0x9 2x39 0x19 }
    promql_expr_test:
      - expr: *firing
        eval_time: 45m
        exp_samples: []
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - { labels: '{alertname="UsherContentMissing"}', value: 1 }
      - expr: *firing
        eval_time: 75m
        exp_samples: []

  - name: without a host, an indexer's own count of gaps is reported
    interval: 1m
    input_series:
      - { series: 'usher_indexer_publishers_with_gaps', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="UsherContentMissing"}', value: 1 }
          - { labels: '{alertname="UsherHostAbsent"}', value: 1 }

  - name: a bad rollout
    interval: 1m
    input_series:
      - { series: 'usher_start_time_seconds', values: 1x90 }
      - { series: 'usher_config_error', values: 1x20 }
      - { series: 'usher_policy_load_error{kind="placement"}', values: 1x20 }
      - { series: 'usher_policy_load_error{kind="freeze"}', values: 0x20 }
      - { series: 'usher_decisions_total{kind="freeze", result="error"}', values: 0+12x20 }
      - { series: 'usher_decisions_total{kind="placement", result="error"}', values: 0 1x19 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="UsherConfigRefused"}', value: 1 }
          - { labels: '{alertname="UsherPolicyNotLoaded", kind="placement"}', value: 1 }
          - { labels: '{alertname="UsherPolicyFailing", kind="freeze"}', value: 1 }

  - name: a broken indexer, as it and the others see it
    interval: 1m
    input_series:
      - { series: 'usher_start_time_seconds', values: 1x90 }
      - { series: 'usher_indexer_storage_failing', values: 1x20 }
      - { series: 'usher_announces_evicted_total', values: 0x9 50x10 }
      - { series: 'usher_gateway_backend_up', values: 0x20 }
      - { series: 'usher_gateway_lookups_total{result="hit"}', values: 0+90x20 }
      - { series: 'usher_gateway_lookups_total{result="outage"}', values: 0+10x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="UsherIndexerCannotWrite"}', value: 1 }
          - { labels: '{alertname="UsherAnnouncesDropped"}', value: 1 }
          - { labels: '{alertname="UsherBackendDown"}', value: 1 }
          - { labels: '{alertname="UsherLookupsFailing"}', value: 1 }
