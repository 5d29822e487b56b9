rule_files: [rules.yml]
tests:
  - name: a group is down only if all its instances are
    interval: 1m
    input_series:
      - { series: 'inphase_phase_length_seconds{group="gone", instance="a"}', values: 1x5 stale }
      - { series: 'inphase_phase_length_seconds{group="fine", instance="a"}', values: 1x5 stale }
      - { series: 'inphase_phase_length_seconds{group="fine", instance="b"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 7m, alertname: InphaseGroupDown, exp_alerts: [] }
      - eval_time: 10m
        alertname: InphaseGroupDown
        exp_alerts:
          - exp_labels: { group: gone, severity: critical }
            exp_annotations: { summary: "No instance of gone answers, so it may raise no alert." }

  - name: a frontier is stalled only if it moves on no instance, and its phases are short
    interval: 1m
    input_series:
      - { series: 'inphase_frontier_timestamp_seconds{group="stuck", instance="a"}', values: 0+60x5 300x20 }
      - { series: 'inphase_frontier_timestamp_seconds{group="fine", instance="a"}', values: 0+60x25 }
      - { series: 'inphase_frontier_timestamp_seconds{group="fine", instance="standby"}', values: NaN+0x25 }
      - { series: 'inphase_frontier_timestamp_seconds{group="hourly", instance="a"}', values: 0x25 }
      - { series: 'inphase_phase_length_seconds{group="hourly", instance="a"}', values: 3600x25 }
      - { series: 'inphase_phase_length_seconds{group="stuck", instance="a"}', values: 1x25 }
    alert_rule_test:
      - { eval_time: 12m, alertname: InphaseFrontierStalled, exp_alerts: [] }
      - eval_time: 20m
        alertname: InphaseFrontierStalled
        exp_alerts:
          - exp_labels: { group: stuck, severity: critical }
            exp_annotations:
              summary: stuck has run no phase for minutes, so it can raise no alert.
              description: An instance's page, or inphase_partition_holds_time, names what time is waiting for.

  - name: lag counts when it is large and not falling
    interval: 1m
    input_series:
      - { series: 'inphase_partition_lag_records{group="slow", partition="0"}', values: 60000+1000x20 }
      - { series: 'inphase_partition_lag_records{group="slow", partition="1"}', values: 60000x20 }
      - { series: 'inphase_partition_lag_records{group="backfill", partition="0"}', values: 9000000-100000x20 }
      - { series: 'inphase_partition_lag_records{group="fine", partition="0"}', values: 0+10x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: InphaseLagGrowing
        exp_alerts:
          - exp_labels: { group: slow, severity: warning }
            exp_annotations: { summary: "slow is behind its sources, and is not catching up." }

  - name: one dead letter is told of, for a while
    interval: 1m
    input_series:
      - { series: 'inphase_dead_letters_total{group="g", source="heat", reason="malformed"}', values: 0x3 1x20 }
      - { series: 'inphase_dead_letters_total{group="g", source="heat", reason="late"}', values: 0x24 }
    alert_rule_test:
      - eval_time: 5m
        alertname: InphaseDeadLetters
        exp_alerts:
          - exp_labels: { group: g, source: heat, reason: malformed, severity: warning }
            exp_annotations: { summary: g turns away records of heat as malformed. }
      - { eval_time: 20m, alertname: InphaseDeadLetters, exp_alerts: [] }

  - name: late and withdrawn records are told of for ten minutes
    interval: 1m
    input_series:
      - { series: 'inphase_late_records_total{group="g", source="heat", cause="disorder"}', values: 0x3 1x20 }
      - { series: 'inphase_late_records_total{group="g", source="heat", cause="drain"}', values: 0x24 }
      - { series: 'inphase_withdrawn_records_total{group="g", sink="hot"}', values: 0x3 2x20 }
    alert_rule_test:
      - eval_time: 5m
        alertname: InphaseLateRecords
        exp_alerts:
          - exp_labels: { group: g, source: heat, cause: disorder, severity: warning }
            exp_annotations:
              summary: Records of heat in g are late by disorder.
              description: They do not count at their own time. The log names the setting that would help.
      - eval_time: 5m
        alertname: InphaseRecordsWithdrawn
        exp_alerts:
          - exp_labels: { group: g, sink: hot, severity: warning }
            exp_annotations:
              summary: g has withdrawn records that it wrote to hot.
              description: They are in its dead letters.
      - { eval_time: 20m, alertname: InphaseLateRecords, exp_alerts: [] }
      - { eval_time: 20m, alertname: InphaseRecordsWithdrawn, exp_alerts: [] }

  - name: commits fail by stalling or by failing again and again, but not by failing once
    interval: 1m
    input_series:
      - { series: 'inphase_activity{group="g", instance="a", activity="stalled"}', values: 0 1 1 0 0 0 0 0 0 0 0 }
      - { series: 'inphase_activity{group="g", instance="b", activity="stalled"}', values: 0x4 1x5 }
      - { series: 'inphase_failed_commits_total{group="g", instance="a"}', values: 0 1x9 }
      - { series: 'inphase_failed_commits_total{group="g", instance="c"}', values: 0+1x10 }
    alert_rule_test:
      - eval_time: 9m
        alertname: InphaseCheckpointsFailing
        exp_alerts:
          - exp_labels: { group: g, instance: b, severity: critical }
            exp_annotations: { summary: b of g cannot commit. }
          - exp_labels: { group: g, instance: c, severity: critical }
            exp_annotations: { summary: c of g cannot commit. }
