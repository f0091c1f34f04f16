# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: the last worker goes
    interval: 1m
    input_series:
      - {series: 'pool_stream_worker_info{job="j"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: PoolStreamDown, eval_time: 12m, exp_alerts: []}
      - alertname: PoolStreamDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No worker is being scraped."
              runbook: docs/runbook.md#poolstreamdown

  - name: a blip is let pass
    interval: 1m
    input_series:
      - {series: 'pool_stream_worker_ready{job="j", instance="a"}', values: 1 0 1 0x10}
      - {series: 'pool_stream_worker_ready{job="j", instance="b"}', values: 1x13}
    alert_rule_test:
      - {alertname: PoolStreamWorkerNotReady, eval_time: 2m, exp_alerts: []}
      - alertname: PoolStreamWorkerNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: warning}
            exp_annotations:
              summary: "Worker a can't work."
              runbook: docs/runbook.md#poolstreamworkernotready

  - name: a handover is let pass
    interval: 1m
    input_series:
      - {series: 'pool_stream_recalls_total{job="j", pool="video"}', values: 0x20}
      - {series: 'pool_stream_pool_state{job="j", pool="video", instance="a"}', values: 1x3 stale}
      - {series: 'pool_stream_pool_state{job="j", pool="video", instance="b"}', values: _x5 1x4 stale}
    alert_rule_test:
      - {alertname: PoolStreamPoolUnowned, eval_time: 8m, exp_alerts: []}
      - alertname: PoolStreamPoolUnowned
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: critical}
            exp_annotations:
              summary: "No worker owns pool video."
              runbook: docs/runbook.md#poolstreampoolunowned

  - name: a change of the reason does not start the wait again, and a pause is no fault
    interval: 1m
    input_series:
      - {series: 'pool_stream_pool_state{job="j", pool="video", state="unavailable"}', values: 1x2 stale}
      - {series: 'pool_stream_pool_state{job="j", pool="video", state="restoring"}', values: _x3 1x10}
      - {series: 'pool_stream_pool_state{job="j", pool="audio", state="paused"}', values: 1x13}
    alert_rule_test:
      - {alertname: PoolStreamPoolStopped, eval_time: 4m, exp_alerts: []}
      - alertname: PoolStreamPoolStopped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: critical}
            exp_annotations:
              summary: "Pool video is not running."
              runbook: docs/runbook.md#poolstreampoolstopped

  - name: a passing trouble is remembered
    interval: 1m
    input_series:
      - {series: 'pool_stream_pool_problems{job="j", pool="video"}', values: 0x30}
      - {series: 'pool_stream_worker_troubles{job="j", about="retention"}', values: _x5 1 stale}
      - {series: 'pool_stream_worker_troubles{job="j", about="kafka"}', values: 1x30}
    alert_rule_test:
      - {alertname: PoolStreamRecordsLost, eval_time: 4m, exp_alerts: []}
      - alertname: PoolStreamRecordsLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: j, severity: critical}
            exp_annotations:
              summary: "Kafka lost records that were needed, or the journal holds a stranger's."
              runbook: docs/runbook.md#poolstreamrecordslost

  - name: one alert for all workers
    interval: 1m
    input_series:
      - {series: 'pool_stream_worker_troubles{job="j", about="redis", instance="a"}', values: 1x5}
      - {series: 'pool_stream_worker_troubles{job="j", about="redis", instance="b"}', values: 1x5}
    alert_rule_test:
      - {alertname: PoolStreamRedisTrouble, eval_time: 1m, exp_alerts: []}
      - alertname: PoolStreamRedisTrouble
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: j, severity: warning}
            exp_annotations:
              summary: "A Redis is down, full or refusing."
              runbook: docs/runbook.md#poolstreamredistrouble

  - name: a rebalance's few are let pass
    interval: 1m
    input_series:
      - {series: 'pool_stream_transactions_total{job="j", result="committed"}', values: 0+60x30}
      - {series: 'pool_stream_transactions_total{job="j", result="aborted"}', values: 0+1x10 70+60x19}
    alert_rule_test:
      - {alertname: PoolStreamTransactionsFailing, eval_time: 10m, exp_alerts: []}
      - alertname: PoolStreamTransactionsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: j, severity: warning}
            exp_annotations:
              summary: "Over a fifth of the transactions fail."
              runbook: docs/runbook.md#poolstreamtransactionsfailing

  - name: the same lag is harmless while intake is fast
    interval: 1m
    input_series:
      - {series: 'pool_stream_consumer_lag_offsets{job="j", topic="recalls", partition="0"}', values: 50000x30}
      - {series: 'pool_stream_recalls_total{job="j", pool="video"}', values: 0+600000x10 6000000x19}
    alert_rule_test:
      - {alertname: PoolStreamIntakeLagging, eval_time: 10m, exp_alerts: []}
      - alertname: PoolStreamIntakeLagging
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: j, topic: recalls, severity: warning}
            exp_annotations:
              summary: "Over a minute's records wait in recalls."
              runbook: docs/runbook.md#poolstreamintakelagging

  - name: neither a busy queue nor one without work is silent
    interval: 1m
    input_series:
      - {series: 'pool_stream_queue_backlog{job="j", pool="video", queue="a"}', values: 10x30}
      - {series: 'pool_stream_queue_last_outcome_age_seconds{job="j", pool="video", queue="a"}', values: 0+60x30}
      - {series: 'pool_stream_queue_backlog{job="j", pool="video", queue="busy"}', values: 10x30}
      - {series: 'pool_stream_queue_last_outcome_age_seconds{job="j", pool="video", queue="busy"}', values: 5x30}
      - {series: 'pool_stream_queue_backlog{job="j", pool="video", queue="empty"}', values: 0x30}
    alert_rule_test:
      - {alertname: PoolStreamQueueSilent, eval_time: 19m, exp_alerts: []}
      - alertname: PoolStreamQueueSilent
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: j, pool: video, queue: a, severity: warning}
            exp_annotations:
              summary: "Queue a of pool video has work and reports no outcomes."
              runbook: docs/runbook.md#poolstreamqueuesilent

  - name: those that were only early are let pass
    interval: 1m
    input_series:
      - {series: 'pool_stream_outcomes_total{job="j", pool="video", result="unmatched"}', values: 0+60x50}
      - {series: 'pool_stream_outcomes_total{job="j", pool="video", result="early"}', values: 0+60x20 1200x29}
      - {series: 'pool_stream_outcomes_total{job="j", pool="video", result="reviewed"}', values: 0+60x20 1200x29}
    alert_rule_test:
      - {alertname: PoolStreamOutcomesUnmatched, eval_time: 20m, exp_alerts: []}
      - alertname: PoolStreamOutcomesUnmatched
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: warning}
            exp_annotations:
              summary: "Outcomes for pool video match no dispatch."
              runbook: docs/runbook.md#poolstreamoutcomesunmatched

  - name: a few lost outcomes are let pass
    interval: 1m
    input_series:
      - {series: 'pool_stream_dispatches_total{job="j", pool="video"}', values: 0+100x90}
      - {series: 'pool_stream_review_timeouts_total{job="j", pool="video"}', values: 0+1x30 80+50x59}
    alert_rule_test:
      - {alertname: PoolStreamReviewsTimingOut, eval_time: 30m, exp_alerts: []}
      - alertname: PoolStreamReviewsTimingOut
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: warning}
            exp_annotations:
              summary: "Many dispatches of pool video get no outcome."
              runbook: docs/runbook.md#poolstreamreviewstimingout

  - name: regular items may wait
    interval: 1m
    input_series:
      - {series: 'pool_stream_pool_head_age_seconds{job="j", pool="video", kind="must_review"}', values: 0+60x20}
      - {series: 'pool_stream_pool_head_age_seconds{job="j", pool="video", kind="regular"}', values: 9000x20}
    alert_rule_test:
      - {alertname: PoolStreamMustReviewWaiting, eval_time: 9m, exp_alerts: []}
      - alertname: PoolStreamMustReviewWaiting
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: critical}
            exp_annotations:
              summary: "Must-review items of pool video are waiting."
              runbook: docs/runbook.md#poolstreammustreviewwaiting

  - name: tenfold traffic, and none for a pool without a past
    interval: 1m
    input_series:
      - {series: 'pool_stream_recalls_total{job="j", pool="video"}', values: 0+600x130 84000+6000x20}
      - {series: 'pool_stream_recalls_total{job="j", pool="new"}', values: _x120 0+6000x30}
    alert_rule_test:
      - {alertname: PoolStreamRecallFlood, eval_time: 130m, exp_alerts: []}
      - alertname: PoolStreamRecallFlood
        eval_time: 145m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: warning}
            exp_annotations:
              summary: "Pool video gets five times its usual recalls."
              runbook: docs/runbook.md#poolstreamrecallflood

  - name: a pool that never had many is let be
    interval: 1m
    input_series:
      - {series: 'pool_stream_recalls_total{job="j", pool="video"}', values: 0+600x30 18000x30}
      - {series: 'pool_stream_recalls_total{job="j", pool="rare"}', values: 0 3x60}
    alert_rule_test:
      - {alertname: PoolStreamNoRecalls, eval_time: 40m, exp_alerts: []}
      - alertname: PoolStreamNoRecalls
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: warning}
            exp_annotations:
              summary: "Pool video no longer gets recalls."
              runbook: docs/runbook.md#poolstreamnorecalls

  - name: a single one is let pass
    interval: 1m
    input_series:
      - {series: 'pool_stream_dead_letters_total{job="j", code="wrong_type"}', values: 0+2x20}
      - {series: 'pool_stream_dead_letters_total{job="j", code="bad_json"}', values: 0x10 1x9}
    alert_rule_test:
      - {alertname: PoolStreamDeadLetters, eval_time: 9m, exp_alerts: []}
      - alertname: PoolStreamDeadLetters
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: j, code: wrong_type, severity: warning}
            exp_annotations:
              summary: "Records keep being refused as wrong_type."
              runbook: docs/runbook.md#poolstreamdeadletters

  - name: a path with a slip in it, and one that is only rare
    interval: 1m
    input_series:
      - {series: 'pool_stream_mapping_warnings{job="j", instance="a", topic="slip"}', values: 1x20}
      - {series: 'pool_stream_mapping_warnings{job="j", instance="a", topic="rare"}', values: 1x10 0x9}
    alert_rule_test:
      - {alertname: PoolStreamMappingFindsNothing, eval_time: 9m, exp_alerts: []}
      - alertname: PoolStreamMappingFindsNothing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: j, topic: slip, severity: warning}
            exp_annotations:
              summary: "A path or query of topic slip has never matched."
              runbook: docs/runbook.md#poolstreammappingfindsnothing

  - name: one worker keeps the old rules
    interval: 1m
    input_series:
      - {series: 'pool_stream_worker_info{job="j", instance="a", rules_version="old"}', values: 1x20}
      - {series: 'pool_stream_worker_info{job="j", instance="b", rules_version="old"}', values: 1x5 stale}
      - {series: 'pool_stream_worker_info{job="j", instance="b", rules_version="new"}', values: _x6 1x14}
    alert_rule_test:
      - {alertname: PoolStreamRulesNotApplied, eval_time: 9m, exp_alerts: []}
      - alertname: PoolStreamRulesNotApplied
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: j, severity: warning}
            exp_annotations:
              summary: "The workers do not all follow the configuration file."
              runbook: docs/runbook.md#poolstreamrulesnotapplied

  - name: a few records that wait long are lag, and those of an idle pool or a short transaction are not
    interval: 1m
    input_series:
      - {series: 'pool_stream_pool_lag_seconds{job="j", pool="video", topic="recalls"}', values: 2x10 60+60x15}
      - {series: 'pool_stream_pool_lag_seconds{job="j", pool="idle", topic="outcomes"}', values: 7x26}
      - {series: 'pool_stream_consumer_lag_offsets{job="j", topic="recalls", partition="0"}', values: 0x26}
      - {series: 'pool_stream_recalls_total{job="j", pool="video"}', values: 0x26}
    alert_rule_test:
      - {alertname: PoolStreamIntakeLagging, eval_time: 15m, exp_alerts: []}
      - alertname: PoolStreamIntakeLagging
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: j, topic: recalls, severity: warning}
            exp_annotations:
              summary: "Over a minute's records wait in recalls."
              runbook: docs/runbook.md#poolstreamintakelagging

  - name: a must-review item grows old
    interval: 1m
    input_series:
      - {series: 'pool_stream_pool_must_review_age_seconds{job="j", pool="video"}', values: 0+60x30}
      - {series: 'pool_stream_pool_must_review_age_seconds{job="j", pool="quick"}', values: 120x30}
    alert_rule_test:
      - {alertname: PoolStreamMustReviewUnanswered, eval_time: 20m, exp_alerts: []}
      - alertname: PoolStreamMustReviewUnanswered
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: critical}
            exp_annotations:
              summary: "A must-review item of pool video has had no outcome for too long."
              runbook: docs/runbook.md#poolstreammustreviewunanswered

  - name: a timeout does not silence it
    interval: 1m
    input_series:
      - {series: 'pool_stream_pool_must_review_age_seconds{job="j", pool="video"}', values: 0x30}
      - {series: 'pool_stream_must_review_timeouts_total{job="j", pool="video"}', values: 0x10 1x19}
    alert_rule_test:
      - {alertname: PoolStreamMustReviewUnanswered, eval_time: 10m, exp_alerts: []}
      - alertname: PoolStreamMustReviewUnanswered
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: critical}
            exp_annotations:
              summary: "A must-review item of pool video has had no outcome for too long."
              runbook: docs/runbook.md#poolstreammustreviewunanswered

  - name: another deployment keeps running
    interval: 1m
    input_series:
      - {series: 'pool_stream_worker_troubles{job="j", about="deployment"}', values: _x3 1x12}
    alert_rule_test:
      - {alertname: PoolStreamOtherDeployment, eval_time: 4m, exp_alerts: []}
      - alertname: PoolStreamOtherDeployment
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: j, severity: critical}
            exp_annotations:
              summary: "Another deployment writes to our queue topics."
              runbook: docs/runbook.md#poolstreamotherdeployment

  - name: a topic stays in trouble
    interval: 1m
    input_series:
      - {series: 'pool_stream_worker_troubles{job="j", about="topics"}', values: 1x10}
    alert_rule_test:
      - {alertname: PoolStreamTopicTrouble, eval_time: 4m, exp_alerts: []}
      - alertname: PoolStreamTopicTrouble
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: j, severity: warning}
            exp_annotations:
              summary: "A topic is missing, or is set up so that it can lose records."
              runbook: docs/runbook.md#poolstreamtopictrouble

  - name: a wait for the group, and then for its offsets
    interval: 1m
    input_series:
      - {series: 'pool_stream_worker_troubles{job="j", about="group"}', values: 1 1 stale}
      - {series: 'pool_stream_worker_troubles{job="j", about="offsets"}', values: _x2 1x5}
    alert_rule_test:
      - {alertname: PoolStreamGroupTrouble, eval_time: 1m, exp_alerts: []}
      - alertname: PoolStreamGroupTrouble
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: j, severity: critical}
            exp_annotations:
              summary: "A worker gets no answer from its consumer group."
              runbook: docs/runbook.md#poolstreamgrouptrouble

  - name: one internal error is enough, and bad input is none
    interval: 1m
    input_series:
      - {series: 'pool_stream_dead_letters_total{job="j", code="internal_error"}', values: 0x10 1x19}
      - {series: 'pool_stream_dead_letters_total{job="j", code="bad_json"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: PoolStreamInternalError, eval_time: 10m, exp_alerts: []}
      - alertname: PoolStreamInternalError
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: j, severity: warning}
            exp_annotations:
              summary: "A worker met a fault in pool-stream itself."
              runbook: docs/runbook.md#poolstreaminternalerror

  - name: must-review items fill one pool, and hover just under its capacity
    interval: 1m
    input_series:
      - {series: 'pool_stream_pool_items{job="j", pool="video", kind="must_review"}', values: 10 500 1000 850 990 1000}
      - {series: 'pool_stream_pool_items{job="j", pool="audio", kind="must_review"}', values: 500x5}
      - {series: 'pool_stream_pool_items{job="j", pool="audio", kind="regular"}', values: 5000x5}
      - {series: 'pool_stream_pool_must_review_capacity{job="j", pool="video"}', values: 1000x5}
      - {series: 'pool_stream_pool_must_review_capacity{job="j", pool="audio"}', values: 1000x5}
    alert_rule_test:
      - {alertname: PoolStreamMustReviewFull, eval_time: 3m, exp_alerts: []}
      - alertname: PoolStreamMustReviewFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: critical}
            exp_annotations:
              summary: "Pool video is at or near its must_review_capacity, where all its recalls wait."
              runbook: docs/runbook.md#poolstreammustreviewfull

  - name: one burst is a flood, and the usual crowding of a busy pool is none
    interval: 1m
    input_series:
      - {series: 'pool_stream_crowded_total{job="j", pool="video"}', values: 0x10 50000x20}
      - {series: 'pool_stream_recalls_total{job="j", pool="video"}', values: 0+600x10 56600+600x20}
      - {series: 'pool_stream_crowded_total{job="j", pool="audio"}', values: 0+300x31}
      - {series: 'pool_stream_recalls_total{job="j", pool="audio"}', values: 0+6000x31}
    alert_rule_test:
      - {alertname: PoolStreamSenderFlood, eval_time: 10m, exp_alerts: []}
      - alertname: PoolStreamSenderFlood
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: warning}
            exp_annotations:
              summary: "A sender floods pool video, and fairness holds its items back."
              runbook: docs/runbook.md#poolstreamsenderflood
      - {alertname: PoolStreamSenderFlood, eval_time: 25m, exp_alerts: []}

  - name: a slow answer of the registry is let pass
    interval: 1m
    input_series:
      - {series: 'pool_stream_worker_troubles{job="j", about="registry"}', values: 1 stale _ 1x5}
    alert_rule_test:
      - {alertname: PoolStreamRegistryAway, eval_time: 4m, exp_alerts: []}
      - alertname: PoolStreamRegistryAway
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: j, severity: critical}
            exp_annotations:
              summary: "Records wait for a schema that the registry does not give."
              runbook: docs/runbook.md#poolstreamregistryaway

  - name: a checkpoint is old by its own period, and a new pool has time for its first
    interval: 1m
    input_series:
      - {series: 'pool_stream_pool_checkpoint_period_seconds{job="j", pool="short"}', values: 900x40}
      - {series: 'pool_stream_pool_checkpoint_age_seconds{job="j", pool="short"}', values: 0+60x40}
      - {series: 'pool_stream_pool_checkpoint_period_seconds{job="j", pool="usual"}', values: 3600x40}
      - {series: 'pool_stream_pool_checkpoint_age_seconds{job="j", pool="usual"}', values: 0+60x40}
      - {series: 'pool_stream_pool_checkpoint_period_seconds{job="j", pool="new"}', values: 3600x40}
      - {series: 'pool_stream_pool_checkpoint_age_seconds{job="j", pool="new"}', values: _x2 0+60x38}
      - {series: 'pool_stream_pool_checkpoint_period_seconds{job="j", pool="never"}', values: 3600x40}
    alert_rule_test:
      - {alertname: PoolStreamCheckpointOld, eval_time: 4m, exp_alerts: []}
      - alertname: PoolStreamCheckpointOld
        eval_time: 34m
        exp_alerts:
          - exp_labels: {job: j, pool: never, severity: warning}
            exp_annotations:
              summary: "Pool never has no recent checkpoint."
              runbook: docs/runbook.md#poolstreamcheckpointold
      - alertname: PoolStreamCheckpointOld
        eval_time: 36m
        exp_alerts:
          - exp_labels: {job: j, pool: never, severity: warning}
            exp_annotations:
              summary: "Pool never has no recent checkpoint."
              runbook: docs/runbook.md#poolstreamcheckpointold
          - exp_labels: {job: j, pool: short, severity: warning}
            exp_annotations:
              summary: "Pool short has no recent checkpoint."
              runbook: docs/runbook.md#poolstreamcheckpointold

  - name: a cost that the next checkpoint ends is let pass
    interval: 1m
    input_series:
      - {series: 'pool_stream_pool_restore_seconds{job="j", pool="video"}', values: 130+10x20}
      - {series: 'pool_stream_pool_restore_seconds{job="j", pool="audio"}', values: 130x9 40 130x9}
    alert_rule_test:
      - {alertname: PoolStreamRestoreCostly, eval_time: 14m, exp_alerts: []}
      - alertname: PoolStreamRestoreCostly
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: j, pool: video, severity: warning}
            exp_annotations:
              summary: "Restoring pool video would take over two minutes."
              runbook: docs/runbook.md#poolstreamrestorecostly
