#!lua flags=allow-oom
-- One step in loading a checkpoint: `begin`, `page` or `finish`, after which `position.lua` puts the shard to use.
-- `discard` and `give_up` make way for a load, or for history.
--
-- Meanwhile its state has `loading`, and it is empty to every other script. The count of pages lives here, so that it
-- rolls back with the entries, and a caller who is elsewhere is turned away.
-- Result: ok (`done` says whether clearing has ended) | interrupted
-- @include shard
-- @include order
-- @include table
-- @include memory
-- @include heads
-- @include audit
-- @include bounds
-- @include snapshots

local SEAL_PATIENCE_MS = 600000

-- Returns whether all is gone. The outbox stays: its drops may be published nowhere else.
local function remove_entries(budget)
  for _, order in pairs(state.orders) do
    budget = budget - #order_pop_lowest(order, math.min(order.size, budget)) / 2
  end
  for _, name in ipairs({ 'before', unpack(TABLES) }) do
    if table_named(name) and budget > 0 then
      budget = table_clear(table_named(name), budget)
    end
  end
  return budget > 0
end

-- With its buckets there from the start, no entry has to be moved.
local function make_room(map, entries)
  while entries > request.segment_size * map.round do
    map.round = 2 * map.round
  end
  map.buckets = map.round
end

-- Takes a shard out of use, unless it has been set up anew since the caller looked.
local function discard()
  if state and (state.set_up_at or 0) <= request.set_up_at then
    state.loading, state.walk = {}, nil
    save()
  end
  return reply('ok')
end

-- A step in emptying a shard that is not in use. At its end the shard has this `loading`.
local function clear(loading)
  state = half_loaded or new_state()
  state.loading = {}
  local done = remove_entries(request.budget)
  if done then
    local flat, names = redis.call('HGETALL', prefix .. 'cursors'), {}
    for i = 1, #flat, 2 do
      names[#names + 1] = flat[i]
    end
    call_over('HDEL', prefix .. 'cursors', names)
    local problems = state.problems
    state = new_state()
    state.problems, state.loading = problems, loading
    make_room(state.items, request.sizes.items or 0)
    make_room(state.marks, request.sizes.marks or 0)
  end
  save()
  return reply('ok', { done = done })
end

local function add_page()
  local added = {}
  for name, flat in pairs(request.tables) do
    if state[name] then
      table_set(state[name], flat, request.largest[name])
    else
      memory_load(name, flat, request.largest[name])
    end
    added[name] = #flat / 2
  end
  for name, entries in pairs(request.orders) do
    order_add(order_named(name), entries)
    added[name] = #entries / 2
  end
  keep_within_bounds(added) -- a standby, or a shard of another size, has less room
  state.loading.pages = state.loading.pages + 1
end

local function finish()
  local seal, point = request.seal, request.restore_point
  for _, name in ipairs({ 'horizon', 'arrival', 'latest_until', 'latest_expiry' }) do
    state[name] = seal[name]
  end
  for name, amount in pairs(seal.counts) do
    count(name, amount)
  end
  for partition, offset in pairs(seal.cursors) do
    set_cursor(partition, offset)
  end
  for partition, range in pairs(seal.backfills) do
    add_backfill(partition, range[1], range[2])
  end
  if #point.seals == 0 then
    state.checkpoint_requests = 1
    state.awaits_seal_until = request.now + SEAL_PATIENCE_MS
  end
  -- The old restore point stays the fallback. It is from before every item that was loaded.
  local cursors = cmsgpack.pack(point.cursors)
  save_snapshots({ { at = seal.at, arrival = 0, latest_until = point.horizon, latest_expiry = 0, cursors = cursors } })
  publish_earliest_restore_point(point.seals)
  take_snapshot()
  state.loading.is_complete = true
end

if request.step == 'discard' then
  return discard()
elseif request.step == 'begin' then
  return state and reply('interrupted') or clear({ id = request.id, pages = 0, of_pages = request.of_pages })
elseif request.step == 'give_up' then -- it is then set up from history, unless another worker has done that
  return state and reply('ok', { done = true }) or clear({ is_given_up = true })
end
local loading = half_loaded and half_loaded.loading or {}
if loading.id ~= request.id or loading.pages ~= request.pages or loading.is_complete then
  return reply('interrupted')
end
state = half_loaded
if request.step == 'page' then
  add_page()
else
  finish()
end
save()
return reply('ok')
