# Prometheus alert rules for inphase itself. rules.test.yml tests them.
groups:
  - name: inphase
    rules:
      # The other rules are silent when nothing is scraped.
      - alert: InphaseGroupDown
        expr: >
          group by (group) (max_over_time(inphase_phase_length_seconds[1d]))
          unless group by (group) (inphase_phase_length_seconds)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No instance of {{ $labels.group }} answers, so it may raise no alert."

      # An instance with no phase behind it, or with no task, has NaN, which `changes` takes as constant.
      - alert: InphaseFrontierStalled
        expr: >
          max by (group) (changes(inphase_frontier_timestamp_seconds[5m])) == 0
          unless on (group) inphase_phase_length_seconds > 120
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.group }} has run no phase for minutes, so it can raise no alert."
          description: An instance's page, or inphase_partition_holds_time, names what time is waiting for.

      - alert: InphaseLagGrowing
        expr: >
          sum by (group) (inphase_partition_lag_records) > 100000
          and sum by (group) (deriv(inphase_partition_lag_records[10m])) >= 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} is behind its sources, and is not catching up."

      - alert: InphaseDeadLetters
        expr: sum by (group, source, reason) (increase(inphase_dead_letters_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} turns away records of {{ $labels.source }} as {{ $labels.reason }}."

      - alert: InphaseLateRecords
        expr: sum by (group, source, cause) (increase(inphase_late_records_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Records of {{ $labels.source }} in {{ $labels.group }} are late by {{ $labels.cause }}."
          description: They do not count at their own time. The log names the setting that would help.

      - alert: InphaseRecordsWithdrawn
        expr: sum by (group, sink) (increase(inphase_withdrawn_records_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has withdrawn records that it wrote to {{ $labels.sink }}."
          description: They are in its dead letters.

      - alert: InphaseCheckpointsFailing
        expr: >
          max by (group, instance) (inphase_activity{activity=~"stalled|connecting"}) == 1
          or sum by (group, instance) (increase(inphase_failed_commits_total[10m])) > 2
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.group }} cannot commit."
