# pool-stream's configuration. Test it with `pool-stream check`; a running worker reloads `pools` when it changes.
# Commented settings show their defaults, unless they say "example".
# ${VAR} and ${VAR:-default} read the environment. Durations look like 250ms, 30s, 5m, 24h, 7d, 1h30m.

name: pool-stream  # the consumer group, and the prefix of Redis keys and of the product's own topics

kafka:  # librdkafka properties
  bootstrap.servers: ${KAFKA_BOOTSTRAP_SERVERS:-localhost:9092}
  # security.protocol: SASL_SSL  # example
  # sasl.mechanism: SCRAM-SHA-512  # example
  # sasl.username: pool-stream  # example
  # sasl.password: ${KAFKA_PASSWORD}  # example

redis:
  url: ${REDIS_URL:-redis://localhost:6379/0}  # or rediss://, unix://, redis+cluster://, redis+sentinel://
  # standby: {url: "redis://standby:6379/0", capacity_fraction: 0.1}  # example: keeps dispatch going without the primary

topics:
  recalls:  # where classifiers propose items
    - recalls  # a topic of pool-stream's own records needs only its name
    # Any other topic gets one or more entries. Try them first: pool-stream score --topic site-events --from 1h
    # - topic: site-events  # example
    #   when: "type == 'report'"  # example: JMESPath; an event that no entry takes is skipped
    #   pools: [video]  # example: a list, or all
    #   fields: {item_id: video.id, labels.reports: count}  # example: paths in the event
    #   queries: {labels.trusted_flagger: "contains(user.roles, 'trusted')"}  # example: JMESPath
    #   tombstones: skip  # example: what a null value means: refuse (the default), skip or withdraw
    # - topic: site-events  # example
    #   when: "type == 'deleted'"  # example
    #   pools: all  # example
    #   constants: {action: delete}  # example: takes the item out, and no recall brings it back for max_age
    #   fields: {item_id: video.id}  # example
  outcomes: [review-outcomes]  # where the review system reports finished items
  # checkpoints: pool-stream.checkpoints  # copies of the pools, from which Redis is restored
  # create: true  # false reports missing topics instead of creating them

# http: 127.0.0.1:9464  # metrics, health and the status page; null turns them off

pools:
  video:
    # The labels that formulas read. Each default gives the type, and stands in for an absent label.
    labels:
      risk: 0
      views: 0
      reports: 0
      trusted_flagger: false
    # Higher scores are reviewed first. Try it on your own data: pool-stream score FILE --pool video
    # This is a start. Once there are verdicts, fit one: pool-stream tune video --risk risk reports --reach views
    score: (risk + 0.1 * reports) * (10 + views)
    # half_life: 24h  # example: an item's rank halves in this time
    must_review: trusted_flagger  # these items are never evicted, and go first
    # on_reentry: merge  # when a held item is recalled again: merge, replace or max
    # capacity: 100000  # beyond this the lowest scores are dropped
    # max_age: 24h  # an item is dropped this long after its latest recall
    # dedup_ttl: 24h  # an item is not reviewed again this soon after its dispatch
    # paused: false  # true keeps admitting and stops dispatching
    # on_full_queue: spill  # spill gives a full queue's share to the others; hold keeps the ratio
    # retry_timeouts: 0  # how often an item that gets no outcome is sent again
    # violating_verdicts: [remove, restrict]  # example: the verdicts which mean that an item broke a rule
    # audit: {share: 0.02}  # example: review a sample of what is dropped, so that `report` can say what is missed
    # review_again: {score_factor: 3}  # example: a cleared item comes back when its score has tripled
    pacing:
      policy: adaptive  # follows the reviewers' pace; or uplift, or fixed with a `rate`
      # target_wait: 60s  # how long an item should wait in a queue before someone opens it
      # review_timeout: 2h  # an item with no outcome by then leaves the backlog
    queues:  # each is one topic, read by one team of reviewers
      main:
        topic: review.video.main
        # cancel_topic: review.video.main.cancellations  # example: is told of withdrawals and timeouts
        # weight: 1  # its share of the items, against the other queues
        # min_backlog: 10
        # max_backlog: 1000
