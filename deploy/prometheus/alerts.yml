# Each alert has an entry in docs/runbook.md, and a case in alerts_test.yml.
groups:
  - name: pool-stream
    rules:
      - alert: PoolStreamDown
        expr: absent(pool_stream_worker_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker is being scraped."
          runbook: docs/runbook.md#poolstreamdown

      - alert: PoolStreamWorkerNotReady
        expr: pool_stream_worker_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} can't work."
          runbook: docs/runbook.md#poolstreamworkernotready

      - alert: PoolStreamPoolUnowned
        expr: group by (job, pool) (pool_stream_recalls_total) unless on (job, pool) pool_stream_pool_state
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker owns pool {{ $labels.pool }}."
          runbook: docs/runbook.md#poolstreampoolunowned

      - alert: PoolStreamPoolStopped
        expr: group by (job, pool) (pool_stream_pool_state{state!~"running|paused"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} is not running."
          runbook: docs/runbook.md#poolstreampoolstopped

      - alert: PoolStreamRecordsLost
        expr: |
          group by (job) (
            pool_stream_pool_problems > 0
            or max_over_time(pool_stream_worker_troubles{about=~"retention|truncation|journal"}[1h])
          )
        labels: {severity: critical}
        annotations:
          summary: "Kafka lost records that were needed, or the journal holds a stranger's."
          runbook: docs/runbook.md#poolstreamrecordslost

      - alert: PoolStreamRedisTrouble
        expr: group by (job) (pool_stream_worker_troubles{about="redis"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A Redis is down, full or refusing."
          runbook: docs/runbook.md#poolstreamredistrouble

      - alert: PoolStreamCheckpointOld
        # Or missing: then the pool has a period and no age.
        expr: |
          group by (job, pool) (
            pool_stream_pool_checkpoint_period_seconds
            unless pool_stream_pool_checkpoint_age_seconds < 2 * pool_stream_pool_checkpoint_period_seconds
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has no recent checkpoint."
          runbook: docs/runbook.md#poolstreamcheckpointold

      - alert: PoolStreamRestoreCostly
        expr: max by (job, pool) (pool_stream_pool_restore_seconds) > 120
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Restoring pool {{ $labels.pool }} would take over two minutes."
          runbook: docs/runbook.md#poolstreamrestorecostly

      - alert: PoolStreamTransactionsFailing
        expr: |
          sum by (job) (rate(pool_stream_transactions_total{result!="committed"}[5m]))
          > 0.2 * sum by (job) (rate(pool_stream_transactions_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the transactions fail."
          runbook: docs/runbook.md#poolstreamtransactionsfailing

      - alert: PoolStreamIntakeLagging
        expr: |
          sum by (job, topic) (pool_stream_consumer_lag_offsets)
          > on (job) group_left () 1000 + 60 * sum by (job) (rate(pool_stream_recalls_total[5m]))
          or max by (job, topic) (pool_stream_pool_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a minute's records wait in {{ $labels.topic }}."
          runbook: docs/runbook.md#poolstreamintakelagging

      - alert: PoolStreamQueueSilent
        expr: |
          group by (job, pool, queue) (pool_stream_queue_backlog > 0 or pool_stream_queue_limited_by{limit="stalled"})
          unless on (job, pool, queue) pool_stream_queue_last_outcome_age_seconds < 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} of pool {{ $labels.pool }} has work and reports no outcomes."
          runbook: docs/runbook.md#poolstreamqueuesilent

      - alert: PoolStreamOutcomesUnmatched
        expr: |
          sum by (job, pool) (rate(pool_stream_outcomes_total{result="unmatched"}[10m]))
          - sum by (job, pool) (rate(pool_stream_outcomes_total{result="early"}[10m]))
          > 0.25 * sum by (job, pool) (rate(pool_stream_outcomes_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Outcomes for pool {{ $labels.pool }} match no dispatch."
          runbook: docs/runbook.md#poolstreamoutcomesunmatched

      - alert: PoolStreamReviewsTimingOut
        expr: |
          sum by (job, pool) (increase(pool_stream_review_timeouts_total[1h]))
          > 5 + 0.1 * sum by (job, pool) (increase(pool_stream_dispatches_total[1h]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Many dispatches of pool {{ $labels.pool }} get no outcome."
          runbook: docs/runbook.md#poolstreamreviewstimingout

      - alert: PoolStreamMustReviewWaiting
        expr: max by (job, pool) (pool_stream_pool_head_age_seconds{kind="must_review"}) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Must-review items of pool {{ $labels.pool }} are waiting."
          runbook: docs/runbook.md#poolstreammustreviewwaiting

      - alert: PoolStreamMustReviewUnanswered
        expr: |
          group by (job, pool) (
            pool_stream_pool_must_review_age_seconds > 900
            or increase(pool_stream_must_review_timeouts_total[1h]) > 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A must-review item of pool {{ $labels.pool }} has had no outcome for too long."
          runbook: docs/runbook.md#poolstreammustreviewunanswered

      - alert: PoolStreamMustReviewFull
        # Each round makes a little room, so a pool that is full is seldom seen at exactly its capacity.
        expr: |
          max by (job, pool) (max_over_time(pool_stream_pool_items{kind="must_review"}[2m]))
          >= 0.9 * max by (job, pool) (pool_stream_pool_must_review_capacity)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} is at or near its must_review_capacity, where all its recalls wait."
          runbook: docs/runbook.md#poolstreammustreviewfull

      - alert: PoolStreamRecallFlood
        expr: |
          sum by (job, pool) (rate(pool_stream_recalls_total[5m]))
          > 1 + 5 * sum by (job, pool) (rate(pool_stream_recalls_total[1h] offset 1h))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} gets five times its usual recalls."
          runbook: docs/runbook.md#poolstreamrecallflood

      - alert: PoolStreamSenderFlood
        expr: |
          sum by (job, pool) (increase(pool_stream_crowded_total[10m]))
          > 500 + 0.1 * sum by (job, pool) (increase(pool_stream_recalls_total[10m]))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A sender floods pool {{ $labels.pool }}, and fairness holds its items back."
          runbook: docs/runbook.md#poolstreamsenderflood

      - alert: PoolStreamNoRecalls
        expr: |
          sum by (job, pool) (rate(pool_stream_recalls_total[15m])) == 0
          and sum by (job, pool) (increase(pool_stream_recalls_total[6h])) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} no longer gets recalls."
          runbook: docs/runbook.md#poolstreamnorecalls

      - alert: PoolStreamDeadLetters
        expr: sum by (job, code) (rate(pool_stream_dead_letters_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Records keep being refused as {{ $labels.code }}."
          runbook: docs/runbook.md#poolstreamdeadletters

      - alert: PoolStreamMappingFindsNothing
        expr: max by (job, topic) (pool_stream_mapping_warnings) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A path or query of topic {{ $labels.topic }} has never matched."
          runbook: docs/runbook.md#poolstreammappingfindsnothing

      - alert: PoolStreamRegistryAway
        expr: group by (job) (pool_stream_worker_troubles{about="registry"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Records wait for a schema that the registry does not give."
          runbook: docs/runbook.md#poolstreamregistryaway

      - alert: PoolStreamRulesNotApplied
        expr: |
          group by (job) (pool_stream_worker_troubles{about=~"reload|restart"})
          or group by (job) (count by (job) (group by (job, rules_version) (pool_stream_worker_info)) > 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The workers do not all follow the configuration file."
          runbook: docs/runbook.md#poolstreamrulesnotapplied

      - alert: PoolStreamOtherDeployment
        expr: group by (job) (pool_stream_worker_troubles{about="deployment"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Another deployment writes to our queue topics."
          runbook: docs/runbook.md#poolstreamotherdeployment

      - alert: PoolStreamTopicTrouble
        expr: group by (job) (pool_stream_worker_troubles{about="topics"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A topic is missing, or is set up so that it can lose records."
          runbook: docs/runbook.md#poolstreamtopictrouble

      - alert: PoolStreamGroupTrouble
        expr: group by (job) (pool_stream_worker_troubles{about=~"group|offsets"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A worker gets no answer from its consumer group."
          runbook: docs/runbook.md#poolstreamgrouptrouble

      - alert: PoolStreamInternalError
        expr: |
          group by (job) (
            increase(pool_stream_dead_letters_total{code="internal_error"}[1h]) > 0
            or max_over_time(pool_stream_worker_troubles{about=~"records|page"}[1h])
          )
        labels: {severity: warning}
        annotations:
          summary: "A worker met a fault in pool-stream itself."
          runbook: docs/runbook.md#poolstreaminternalerror
