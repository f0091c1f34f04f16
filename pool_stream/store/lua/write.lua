#!lua flags=allow-oom
-- Carries out a decision and advances the cursors of its records, or does nothing at all.
-- Result: ok (with the numbers evicted and forgotten) | conflict (read again) | outbox_full
-- @include shard
-- @include order
-- @include table
-- @include memory
-- @include heads
-- @include audit
-- @include bounds
-- @include crowders

local MAX_OUTBOX_ENTRIES = 2000
local MIN_OBSERVATION_ENTRIES, MAX_OBSERVATION_ENTRIES = 100, 1000
local OBSERVATION_BYTES = 2 * 1024 * 1024

local function changed_fields(changes)
  local fields = {}
  for _, change in pairs(changes) do
    for i = 1, #change.set, 2 do
      fields[#fields + 1] = change.set[i]
    end
    for _, field in ipairs(change.delete) do
      fields[#fields + 1] = field
    end
  end
  return fields
end

-- No field is in more than one of the reads.
local function matches(reads, name, fields, found)
  if not found then
    return false
  end
  local expected = reads[1][name] or {}
  for i = 2, #reads do
    for field, entry in pairs(reads[i][name] or {}) do
      expected[field] = entry
    end
  end
  if next(found) or next(expected) then
    for _, field in ipairs(fields) do
      if found[field] ~= expected[field] then
        return false
      end
    end
  end
  return true
end

local function is_as_read()
  for partition, move in pairs(request.cursors) do
    if cursor_of(partition) ~= move[1] then
      return false
    end
  end
  if request.unlucky > 0 and state.audit and state.audit.size > request.sample_size then -- too few were spared
    return false
  end
  if state.stamp == request.read_stamp then
    return true
  end
  if state.horizon > request.horizon_allowed then -- a mark may have come and gone
    return false
  end
  local memories = request.memories
  local ids = changed_fields({
    request.items, request.marks, memories.evicted, memories.evicted_crowded, memories.unmatched, memories.kept,
  })
  local groups = changed_fields({ request.memories.groups })
  local reads = {}
  for i, packed in ipairs(request.as_read) do
    reads[i] = cmsgpack.unpack(packed)
  end
  local max_bytes = (#reads + 1) * MAX_BYTES -- an id whose item and mark both change comes twice
  return matches(reads, 'items', ids, table_get(state.items, ids, max_bytes))
    and matches(reads, 'marks', ids, table_get(state.marks, ids, max_bytes))
    and matches(reads, 'evicted', ids, evicted_get(ids, max_bytes))
    and matches(reads, 'unmatched', ids, memory_get('unmatched', ids, max_bytes))
    and matches(reads, 'kept', ids, memory_get('kept', ids, max_bytes))
    and matches(reads, 'groups', groups, memory_get('groups', groups, max_bytes))
end

local function change_memory(name, change)
  -- Those that stay as they are may have been changed by another worker, so they are read here.
  local entries, kept = change.set, memory_get(name, change.keep, math.huge)
  for _, field in ipairs(change.keep) do
    if kept[field] then
      entries[#entries + 1] = field
      entries[#entries + 1] = kept[field]
    end
  end
  memory_delete(name, changed_fields({ change }))
  memory_add(name, entries)
end

-- A failing script is not rolled back, so every check comes before the first write.
if not state or not is_as_read() then
  return reply('conflict')
end
if request.grows and redis.call('LLEN', prefix .. 'outbox') >= MAX_OUTBOX_ENTRIES then
  return reply('outbox_full')
end

for _, name in ipairs({ 'items', 'marks' }) do
  table_delete(state[name], request[name].delete)
  table_set(state[name], request[name].set, request[name].largest)
end
for name, change in pairs(request.orders) do
  order_remove(order_named(name), change.remove)
  order_add(order_named(name), change.add)
end
for name, change in pairs(request.memories) do
  change_memory(name, change)
end
if next(request.crowded_by) then
  note_crowders(request.crowded_by, request.fairness_window)
end
for _, entry in ipairs(request.outbox) do
  to_outbox(entry)
end
if #request.let_go > 0 then
  local heads = heads_of(request.let_go)
  for _, head in ipairs(heads) do
    leave_order(head)
  end
  audit_sample().seen = audit_sample().seen + request.unlucky
  let_go(heads)
end

local added = { items = #request.items.set / 2, marks = #request.marks.set / 2 }
for name, change in pairs(request.orders) do
  added[name] = #change.add / 2
end
for name, change in pairs(request.memories) do
  added[name] = #change.set / 2
end
local evicted, forgotten = keep_within_bounds(added)
if evicted > 0 or request.counts.evicted then -- the second are newcomers that were never sent here
  local order, score = lowest_of(request.bounded)
  state.cutoff = { at = request.now, order = order, score = score }
end

if request.observations then
  local fitting = math.floor(OBSERVATION_BYTES / #request.observations) -- if the others are like this one
  local kept = math.max(MIN_OBSERVATION_ENTRIES, math.min(MAX_OBSERVATION_ENTRIES, fitting))
  redis.call('XADD', prefix .. 'observations', 'MAXLEN', kept, '*', 'o', request.observations)
end
for name, amount in pairs(request.counts) do
  count(name, amount)
end
for _, name in ipairs({ 'arrival', 'latest_until', 'latest_expiry' }) do
  state[name] = math.max(state[name], request[name])
end
for partition, move in pairs(request.cursors) do
  set_cursor(partition, move[2])
end
save()
return reply('ok', { evicted = evicted, forgotten = forgotten })
