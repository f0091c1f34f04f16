#!lua flags=allow-oom
-- One bounded step of a walk over all that a shard has. It drops expired items, purges what else is old, and at its end
-- picks the restore point. The walk stands in for an expiry index, which would cost every recall time and memory.
-- Left to the caller, as `due`, are items that were ranked with another half-life, and with an audit the expired ones.
-- Result: ok (`done` says whether the walk ended) | empty
-- @include shard
-- @include order
-- @include table
-- @include memory
-- @include snapshots

local MAX_OUTBOX_ENTRIES = 1000 -- half of what stops intake

if not state then
  return reply('empty')
end
if not state.sweep then
  take_snapshot()
  state.sweep = {
    table = 'items', bucket = 0, cursor = '0', oldest_arrival = LAST_ARRIVAL, oldest_recall = request.now,
    half_life = request.half_life,
  }
end
local sweep, expired, due = state.sweep, {}, {}

-- A restore must read back to whatever stays.
local function keep(arrival, first_recalled_at)
  sweep.oldest_arrival = math.min(sweep.oldest_arrival, arrival > 0 and arrival or LAST_ARRIVAL)
  sweep.oldest_recall = math.min(sweep.oldest_recall, first_recalled_at or request.now)
end

local function visit_items(flat)
  local fields, by_order = {}, {}
  for i = 1, #flat, 2 do
    local code, priority, arrival, aged_from, first_recalled_at = item_head(flat[i + 1])
    local score, half_life = item_score(flat[i + 1])
    local name = request.expiring[code]
    local has_expired = name and aged_from < request.stale_before
    if has_expired and not request.audits then
      local member = member_of(flat[i], flat[i + 1])
      local entries = by_order[name] or {}
      by_order[name] = entries
      fields[#fields + 1] = flat[i]
      entries[#entries + 1] = priority
      entries[#entries + 1] = member
      expired[#expired + 1] = member
      expired[#expired + 1] = score
    else
      keep(arrival, first_recalled_at)
      if has_expired or (score > 0 and half_life ~= request.half_life) then
        due[#due + 1] = flat[i]
      end
    end
  end
  table_delete(state.items, fields)
  for name, entries in pairs(by_order) do
    order_remove(order_named(name), entries)
  end
end

-- A must-review item never expires, so it may wait for longer than its mark would last.
local function has_reopened_item(field)
  local item = request.follows_dispatches and table_get(state.items, { field })[field]
  return item and is_reopened(item)
end

local function visit_marks(flat)
  local fields = {}
  for i = 1, #flat, 2 do
    local refuses_before, last_event, needed_until, withdrawal_arrival = mark_head(flat[i + 1])
    if last_event < request.stale_before and needed_until < request.now and not has_reopened_item(flat[i]) then
      fields[#fields + 1] = flat[i]
      state.horizon = math.max(state.horizon, refuses_before)
    else
      keep(withdrawal_arrival)
    end
  end
  table_delete(state.marks, fields)
end

-- For each memory: the time from which an entry's `max_age` counts, and the arguments of `keep`.
local AGES = {
  evicted = function(item)
    local _, _, arrival, aged_from, first_recalled_at = item_head(item)
    return aged_from, arrival, first_recalled_at
  end,
  kept = function(kept) -- its mark lets a restore take its recalls, whatever the horizon
    local kept_until, item = kept_parts(kept)
    local _, _, arrival = item_head(item)
    return kept_until - request.now + request.stale_before, arrival
  end,
  unmatched = function(mark)
    local _, last_event, _, withdrawal_arrival = mark_head(mark)
    return last_event, withdrawal_arrival
  end,
  groups = function(group)
    return group_head(group) + request.fairness_window, 0
  end,
}
AGES.evicted_crowded = AGES.evicted

-- No promise rests on a memory, so the horizon stays where it is.
local function visit_memory(flat)
  local fields = {}
  for i = 1, #flat, 2 do
    local since, arrival, first_recalled_at = AGES[sweep.table](remembered_entry(flat[i + 1]))
    if since < request.stale_before then
      fields[#fields + 1] = flat[i]
    else
      keep(arrival, first_recalled_at)
    end
  end
  if #fields > 0 then
    memory_delete(sweep.table, fields)
    order_balance(order_named(sweep.table), request.segment_size, #fields)
  end
end

-- Dispatches that expire by this time have ended.
local function ended_by()
  local at = request.now
  for name, order in pairs(request.follows_dispatches and state.orders or {}) do
    if order.size > 0 and name:sub(1, 8) == 'backlog:' then
      at = math.min(at, tonumber(order_lowest_score(order)) - 1)
    end
  end
  return at
end

-- `domain/recovery/restore_points.py` has this rule, with its reasons.
local function finish()
  local ended = ended_by()
  local snapshots, picks = load_snapshots(), { recalls = 1, outcomes = 1, journal = 1 }
  for i, snapshot in ipairs(snapshots) do
    if snapshot.arrival < sweep.oldest_arrival then
      picks.recalls = i
    end
    if snapshot.latest_expiry <= ended then
      picks.outcomes = math.max(1, i - 1)
      if snapshot.latest_until <= math.min(request.stale_before, sweep.oldest_recall) then
        picks.journal = i
      end
    end
  end
  if request.follows_dispatches then
    picks.outcomes = math.max(1, picks.journal - 1)
  end
  publish_restore_point(snapshots, picks)
  save_snapshots({ unpack(snapshots, math.min(picks.recalls, picks.outcomes, picks.journal)) })
  state.sweep, state.swept_at, state.swept_half_life = nil, request.now, sweep.half_life
end

local VISITS = { items = visit_items, marks = visit_marks }
local NEXT_TABLE = {}
for i, name in ipairs(TABLES) do
  NEXT_TABLE[name] = TABLES[i + 1]
end

local budget, done = redis.call('LLEN', prefix .. 'outbox') < MAX_OUTBOX_ENTRIES and request.budget or 0, false
while budget > 0 and not done do
  local map = table_named(sweep.table)
  local over = not map
  if map then
    local visit = VISITS[sweep.table] or visit_memory
    local flat, cost
    flat, cost, over = table_scan(map, sweep)
    budget = budget - cost
    visit(flat)
  end
  if over then
    done = not NEXT_TABLE[sweep.table]
    sweep.table, sweep.bucket = NEXT_TABLE[sweep.table], 0
  end
end
if #expired > 0 then
  count('expired', #expired / 2)
  to_outbox(cmsgpack.pack({ 'expired', request.now, request.rules_version, expired }))
  for _, name in pairs(request.expiring) do
    order_balance(order_named(name), request.segment_size, #expired / 2)
  end
end
if done then
  finish()
end
save()
return reply('ok', { done = done }, { due = due })
