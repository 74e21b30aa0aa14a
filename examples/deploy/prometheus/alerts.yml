# Alerts for one pool. Only UsherTargetDown depends on the jobs' names, which start with "usher".
groups:
  - name: usher-host
    rules:
      - alert: UsherTargetDown
        expr: up{job=~"usher.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: UsherHostAbsent
        expr: absent(usher_start_time_seconds)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No host is running, so announces are refused and nothing is handed off.
      - alert: UsherPublishersWaiting
        expr: usher_publishers_waiting > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Publishers without a place: {{ $value }}. `usher status` says why."
      - alert: UsherNeedsAttention
        # The rest of what the host finds critical, such as lost content or a wrong IngestURL.
        expr: |
          usher_concerns{severity="critical"} > 0
          unless on (job, instance) usher_publishers_waiting > 0
          unless on (job, instance) usher_indexer_state{state=~"offline|unread"}
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Content is going unindexed, or cannot be found. Run `usher status`.
      - alert: UsherAnnouncesDropped
        expr: increase(usher_announces_evicted_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The queues filled up, and announces for a dead target were dropped.
      - alert: UsherConfigRefused
        expr: usher_config_error == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The host refuses its config file, and runs on the last good one.
      - alert: UsherPolicyNotLoaded
        expr: usher_policy_load_error == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The configured {{ $labels.kind }} policy cannot be loaded."
      - alert: UsherPolicyFailing
        expr: increase(usher_decisions_total{result="error"}[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.kind }} policy keeps failing. `usher policy rollback` undoes a change."

  - name: usher-pool
    rules:
      - alert: UsherIndexerOffline
        expr: max without (state) (usher_indexer_state{state=~"offline|unread"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.indexer }} does not answer the host. Bring it back, or forget it."
      - alert: UsherTooFewOpenIndexers
        # Every state counts as zero, so that there is a sum when none is open. A relay has no pool.
        expr: |
          sum without (indexer, state) (usher_indexer_state{state="open"} or 0 * usher_indexer_state)
          < usher_replication
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Fewer indexers are open than Replication asks for. Add one.
      - alert: UsherPoolFullSoon
        expr: |
          max without (indexer) (
            usher_indexer_full_in_seconds and ignoring (state) usher_indexer_state{state="open"}
            # An open indexer that is not growing has room for ever.
            or ignoring (state) Inf * max without (state) (usher_indexer_state{state="open"})
          ) < 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Every open indexer will be full within a week. Add one.
      - alert: UsherContentMissing
        # Only the host knows which gaps of frozen indexers count. Without it, each indexer speaks.
        expr: |
          usher_publishers_with_gaps > 0
          or (usher_indexer_publishers_with_gaps > 0 unless on () usher_publishers_with_gaps)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Publishers whose content is partly missing: {{ $value }}. `usher status` says which."
      - alert: UsherIndexerCannotWrite
        expr: usher_indexer_storage_failing == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has a full disk or a damaged store. `usher status` says which."

  - name: usher-gateway
    rules:
      - alert: UsherBackendDown
        expr: usher_gateway_backend_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} leaves out {{ $labels.backend }}, which does not answer."
      - alert: UsherLookupsFailing
        expr: |
          sum by (job) (rate(usher_gateway_lookups_total{result="outage"}[5m]))
          / sum by (job) (rate(usher_gateway_lookups_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of lookups end in an error."
