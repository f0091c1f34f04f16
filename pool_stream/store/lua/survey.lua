#!lua flags=no-writes
-- The shard's figures, for a round or for `status`.
-- Result: ok | empty
-- @include shard
-- @include order

local MAX_OVERDUE = 500
local MAX_OBSERVATION_ENTRIES = 200

if not state then
  local loading = half_loaded and half_loaded.loading
  return reply('empty', loading and {
    pages_loaded = loading.pages or 0, pages = loading.of_pages, outbox = redis.call('LLEN', prefix .. 'outbox'),
  })
end

local cursors = request.partitions and {} or all_cursors()
for _, partition in ipairs(request.partitions or {}) do
  cursors[partition] = cursor_of(partition)
end

local behind = {}
for partition, goal in pairs(state.goals) do
  behind[partition] = goal - cursor_of(partition)
end

local sizes, overdue = {}, {}
for name, order in pairs(state.orders) do
  sizes[name] = order.size
  if order.size > 0 and #overdue < MAX_OVERDUE and name:sub(1, 8) == 'backlog:' then
    local key = segment_key(order, order.segments[1])
    local now = string.format('%d', request.now)
    for _, member in ipairs(redis.call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', 0, MAX_OVERDUE - #overdue)) do
      overdue[#overdue + 1] = member
    end
  end
end

local observed, observations, observing_again = request.observed, {}, false
if observed then
  local key = prefix .. 'observations'
  -- Stream ids follow the server's clock. After a failover to a slower one, new entries may come before our place.
  if observed ~= '0-0' and #redis.call('XRANGE', key, observed, '+', 'COUNT', 1) == 0 then
    observed, observing_again = '0-0', true
  end
  for i, entry in ipairs(redis.call('XRANGE', key, '(' .. observed, '+', 'COUNT', MAX_OBSERVATION_ENTRIES)) do
    observed, observations[i] = entry[1], entry[2][2]
  end
end

local segments = 0
for _, name in ipairs(request.bounded) do
  segments = segments + (order_named(name).size > 0 and #order_named(name).segments or 0)
end
local lowest_order, lowest_score = lowest_of(request.bounded)
local _, oldest_unanswered = lowest_of({ 'unanswered' })
local sampled = {}
local sample = not request.partitions and state.audit
for _, entries in ipairs(sample and { sample.candidates, sample.drawn } or {}) do
  for _, entry in ipairs(entries) do
    sampled[#sampled + 1] = entry[2]
  end
end
local last_cutoff = state.cutoff or {}
return reply('ok', {
  cursors = cursors,
  behind = behind,
  backfills = all_backfills(),
  unchecked = state.unchecked,
  arrival = state.arrival,
  set_up_at = state.set_up_at,
  wants_checkpoint = state.checkpoint_requests ~= nil,
  problems = state.problems,
  acknowledged_halt = state.acknowledged_halt,
  in_order = state.in_order,
  counts = state.counts,
  crowders = state.crowders,
  sizes = sizes,
  marks = state.marks.size,
  segments = segments,
  lowest_order = lowest_order,
  lowest_score = lowest_score,
  last_cutoff_order = last_cutoff.order,
  last_cutoff_score = last_cutoff.score,
  last_cutoff_at = last_cutoff.at,
  oldest_unanswered = oldest_unanswered,
  outbox = redis.call('LLEN', prefix .. 'outbox'),
  swept_at = state.swept_at,
  swept_half_life = state.swept_half_life,
  sample = state.audit and { state.audit.size, state.audit.seen, #state.audit.drawn },
  sweeping = state.sweep ~= nil,
  observed = observed,
  observing_again = observing_again,
}, {
  overdue = overdue,
  sampled = sampled,
  observations = observations,
  restore_point = not request.partitions and redis.call('GET', prefix .. 'restore_point') or nil,
})
