#!lua flags=allow-oom
-- One step in taking a checkpoint: `clear`, `begin`, `page` or `seal`.
--
-- The pages show the shard as it was at `begin`, although writes go on: the walk passes over every entry that has
-- changed since, and at its end takes their old values from the table `before` (see `keep_before`). The walk's place
-- lives here, so that it rolls back with the entries, and a caller who is elsewhere is turned away.
-- Result: ok (`done` says whether clearing, or the walk, has ended) | interrupted | empty
-- @include shard
-- @include table
-- @include snapshots

local KEPT_SEALS = 2
local SPARE_ROOM = 100000 -- entries of `before`, beyond twice the shard's own

-- Ends the caller's walk, or with no id any, and removes what that has left.
local function clear()
  if state.walk and request.id ~= '' and state.walk.id ~= request.id then
    return reply('ok', { done = true })
  end
  state.walk = nil
  if state.before then
    table_clear(state.before, request.budget)
    state.before = state.before.size > 0 and state.before or nil
  end
  return reply('ok', { done = not state.before })
end

local function begin()
  if state.before then
    return reply('interrupted')
  end
  local suffixes, sizes, entries = {}, {}, 0
  for index, name in ipairs(TABLES) do
    suffixes[name] = string.char(index) -- keeps an id's entries apart in `before`
    sizes[name] = (table_named(name) or {}).size or 0
    entries = entries + sizes[name]
  end
  state.before = new_table('before')
  state.walk = {
    id = request.id, pages = 0, table = 1, bucket = 0, cursor = '0',
    suffixes = suffixes, room = 2 * entries + SPARE_ROOM, requests = state.checkpoint_requests,
  }
  return reply('ok', {
    head = {
      cursors = all_cursors(), backfills = all_backfills(), sizes = sizes, counts = state.counts,
      horizon = state.horizon, arrival = state.arrival,
      latest_until = state.latest_until, latest_expiry = state.latest_expiry,
    },
  })
end

local function add_entry(page, name, field, value)
  local flat = page[name] or {}
  page[name] = flat
  flat[#flat + 1] = field
  flat[#flat + 1] = value
end

-- Both return what the step cost, and whether the table is at its end.
local function take_unchanged(walk, page)
  local name = TABLES[walk.table]
  local map = table_named(name)
  if not map or map.size == 0 then
    return 0, true
  end
  local flat, cost, over = table_scan(map, walk)
  local suffixed = {}
  for i = 1, state.before.size > 0 and #flat or 0, 2 do
    suffixed[#suffixed + 1] = flat[i] .. walk.suffixes[name]
  end
  local changed = table_get(state.before, suffixed, math.huge)
  for i = 1, #flat, 2 do
    if not changed[suffixed[(i + 1) / 2]] then
      add_entry(page, name, flat[i], flat[i + 1])
    end
  end
  return cost, over
end

local function take_changed(walk, page)
  if state.before.size == 0 then
    return 0, true
  end
  local flat, cost, over = table_scan(state.before, walk)
  local taken = {}
  for i = 1, #flat, 2 do
    taken[#taken + 1] = flat[i]
    if flat[i + 1] ~= '' then
      add_entry(page, TABLES[flat[i]:byte(-1)], flat[i]:sub(1, -2), flat[i + 1])
    end
  end
  table_delete(state.before, taken)
  return cost, over
end

local function is_as_expected(walk)
  return walk and walk.id == request.id and walk.pages == request.pages
end

local function next_page()
  local walk, page, budget = state.walk, {}, request.budget
  if not is_as_expected(walk) then
    return reply('interrupted')
  end
  while budget > 0 and not walk.done do
    local name = TABLES[walk.table]
    local cost, over = (name and take_unchanged or take_changed)(walk, page)
    budget = budget - cost
    if over and name then
      walk.suffixes[name] = nil
      walk.table, walk.bucket, walk.cursor = walk.table + 1, 0, '0'
    elseif over then
      walk.done = true
    end
  end
  walk.pages = walk.pages + 1
  return reply('ok', { done = walk.done }, { page = cmsgpack.pack(page) })
end

-- A shard that was rolled back has lost the walk, and with it the drops that the seal must follow.
local function seal()
  local walk = state.walk
  if not (is_as_expected(walk) and walk.done) then
    return reply('interrupted')
  end
  if walk.requests == state.checkpoint_requests then
    state.checkpoint_requests = nil
  end
  state.walk, state.before, state.awaits_seal_until = nil, nil, nil
  local point = load_restore_point()
  local seals = { request.seal, unpack(point and point.seals or {}, 1, KEPT_SEALS - 1) }
  if point then
    point.seals = seals
    save_restore_point(point)
  else -- a shard of format 1, before its next sweep
    publish_earliest_restore_point(seals)
  end
  return reply('ok')
end

if not state then
  return reply('empty')
end
local answer = ({ clear = clear, begin = begin, page = next_page, seal = seal })[request.step]()
request.stamp = state.stamp -- no entry has changed, so writes need not compare theirs
save()
return answer
