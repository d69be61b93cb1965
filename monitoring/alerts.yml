# Prometheus alert rules for berth. docs/operations.md has the remedy for each.
# Every replica reports the same lag, dead letters and outbox, so those take `max`, never `sum`.
groups:
  - name: berth
    rules:
      - alert: BerthAbsent
        expr: absent(berth_build_info)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No berth host answers Prometheus. Run `berth status`.

      - alert: BerthKafkaDown
        expr: berth_kafka_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka. Run `berth status`."

      - alert: BerthDatabaseDown
        expr: berth_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.database }}. Run `berth status`."

      - alert: BerthContextNotReady
        expr: max by (job, context) (berth_context_ready) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No replica is ready. Run `berth status {{ $labels.context }}`."

      - alert: BerthPartitionHalted
        expr: max by (job, context) (berth_stuck_oldest_seconds{state="halted"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "A partition has halted. Run `berth status {{ $labels.context }}`."

      - alert: BerthRecordStuck
        expr: max by (job, context, state) (berth_stuck_oldest_seconds{state!="halted"}) > 600
        labels: { severity: warning }
        annotations:
          summary: "A record is {{ $labels.state }} for over 10 minutes. Run `berth status {{ $labels.context }}`."

      - alert: BerthLagGrowing
        expr: |
          (
            sum by (job, context) (max by (job, context, topic) (berth_lag_records)) > 1000
            and sum by (job, context) (max by (job, context, topic) (deriv(berth_lag_records[10m]))) >= 0
          )
          unless max by (job, context) (berth_context_paused) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The lag is high and does not shrink. Run `berth status {{ $labels.context }}`."

      - alert: BerthDeadLetters
        expr: sum by (job, context) (max by (job, context, topic) (berth_dead_letters)) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Dead letters wait for a replay. Run `berth dead list {{ $labels.context }}`."

      - alert: BerthPositionLost
        expr: sum by (job, group) (increase(berth_positions_lost_total[1h])) > 0 or sum by (job, group) (berth_positions_lost_total unless berth_positions_lost_total offset 1h) > 0
        labels: { severity: critical }
        annotations:
          summary: "Records may have been deleted before the group {{ $labels.group }} read them."

      - alert: BerthPluginProblem
        expr: max by (job, context) (berth_plugin_problems) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A file does not load, or a handler is missing. Run `berth status {{ $labels.context }}`."

      - alert: BerthRebalancing
        expr: max by (job, context) (increase(berth_rebalances_total{change="assigned"}[15m])) > 10
        labels: { severity: warning }
        annotations:
          summary: "The group keeps rebalancing. Run `berth status {{ $labels.context }}`."

      - alert: BerthCommitsFailing
        expr: sum by (job, context) (rate(berth_commits_total{result="failed"}[3m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Offsets are not being committed. Run `berth status {{ $labels.context }}`."

      - alert: BerthOutboxStuck
        expr: max by (job, database) (berth_outbox_oldest_seconds) > 300 or max by (job, database) (berth_outbox_rows{state="dead"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Rows do not leave {{ $labels.database }}. Run `berth outbox stats`."

      - alert: BerthOutboxUncounted
        expr: max by (job, database, table) (berth_outbox_counted) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} cannot be counted, so BerthOutboxStuck is blind. Run `berth outbox stats`."

      - alert: BerthOutboxNotDrained
        expr: max by (job, database, table) (berth_outbox_drain_failing) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No row leaves {{ $labels.table }}. Run `berth status`."

      - alert: BerthLeftPaused
        expr: max by (job, context) (berth_context_paused) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Paused for an hour. `berth resume {{ $labels.context }}` lets it go on."
