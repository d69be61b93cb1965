# For `promtool test rules`. Each alert fires in one of these, and a healthy host raises none.
rule_files: [../../../monitoring/alerts.yml]
tests:
  - name: a host that works through a backlog
    interval: 1m
    input_series:
      - { series: berth_build_info, values: 1x70 }
      - { series: berth_kafka_up, values: 1x20 0 1x50 }
      - { series: 'berth_context_ready{context="a",instance="1"}', values: 1x70 }
      - { series: 'berth_context_ready{context="a",instance="2"}', values: 0x70 }
      - { series: 'berth_lag_records{context="a",topic="t"}', values: 900000-9000x70 }
      - { series: 'berth_stuck_oldest_seconds{context="a",state="retrying"}', values: 20x70 }
      - { series: 'berth_stuck_oldest_seconds{context="a",state="halted"}', values: 0x70 }
      - { series: 'berth_positions_lost_total{group="a"}', values: 0x70 }
      - { series: 'berth_commits_total{context="a",result="failed"}', values: 0x10 1x60 }
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[70m])
        eval_time: 70m

  - name: everything goes wrong
    interval: 1m
    input_series:
      - { series: berth_kafka_up, values: 0x70 }
      - { series: 'berth_database_up{database="d"}', values: 0x70 }
      - { series: 'berth_outbox_drain_failing{database="d",table="t"}', values: 1x70 }
      - { series: 'berth_context_ready{context="a"}', values: 0x70 }
      - { series: 'berth_context_paused{context="b"}', values: 1x70 }
      - { series: 'berth_stuck_oldest_seconds{context="a",state="halted"}', values: 1+60x70 }
      - { series: 'berth_stuck_oldest_seconds{context="a",state="waiting"}', values: 1+60x70 }
      - { series: 'berth_lag_records{context="a",topic="t"}', values: 0+500x70 }
      - { series: 'berth_lag_records{context="b",topic="t"}', values: 0+500x70 }
      - { series: 'berth_dead_letters{context="a",topic="t"}', values: 3x70 }
      - { series: 'berth_plugin_problems{context="a"}', values: 1x70 }
      - { series: 'berth_rebalances_total{context="a",change="assigned"}', values: 0+1x70 }
      - { series: 'berth_commits_total{context="a",result="failed"}', values: 0+9x70 }
      - { series: 'berth_outbox_rows{database="d",state="dead"}', values: 1x70 }
      - { series: berth_outbox_counted, values: 0x70 }
      # A host loses a position as it starts, before its first scrape.
      - { series: 'berth_positions_lost_total{group="a"}', values: _x40 1x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="BerthAbsent"}', value: 1 }
          - { labels: '{alertname="BerthKafkaDown"}', value: 1 }
          - { labels: '{alertname="BerthDatabaseDown"}', value: 1 }
          - { labels: '{alertname="BerthContextNotReady"}', value: 1 }
          - { labels: '{alertname="BerthPartitionHalted"}', value: 1 }
          - { labels: '{alertname="BerthRecordStuck"}', value: 1 }
          - { labels: '{alertname="BerthLagGrowing"}', value: 1 }
          - { labels: '{alertname="BerthDeadLetters"}', value: 1 }
          - { labels: '{alertname="BerthPositionLost"}', value: 1 }
          - { labels: '{alertname="BerthPluginProblem"}', value: 1 }
          - { labels: '{alertname="BerthRebalancing"}', value: 1 }
          - { labels: '{alertname="BerthCommitsFailing"}', value: 1 }
          - { labels: '{alertname="BerthOutboxStuck"}', value: 1 }
          - { labels: '{alertname="BerthLeftPaused"}', value: 1 }
          - { labels: '{alertname="BerthOutboxUncounted"}', value: 1 }
          - { labels: '{alertname="BerthOutboxNotDrained"}', value: 1 }
