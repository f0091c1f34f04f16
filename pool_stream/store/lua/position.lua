#!lua flags=allow-oom
-- Sets up a shard, or moves its cursors other than by applying records.
-- `domain/recovery/cursors.py` says what each kind of move is for.
-- Result: ok | empty
-- @include shard
-- @include snapshots

local function lower(cursors, lowered)
  for partition, offset in pairs(lowered) do
    cursors[partition] = math.min(offset, cursors[partition] or offset)
  end
  return cursors
end

if request.create then
  local loading = half_loaded and half_loaded.loading or {}
  if state then
    return reply('ok')
  elseif request.load_id ~= '' then
    if loading.id ~= request.load_id or not loading.is_complete then
      return reply('empty')
    end
    state = half_loaded
    state.loading = nil
  elseif half_loaded and not loading.is_given_up then -- it has entries that a new state would not know of
    return reply('empty')
  else
    state = new_state()
    state.latest_until = request.horizon
    state.problems = half_loaded and half_loaded.problems or {}
    save_snapshots({})
    take_snapshot()
    redis.call('SET', prefix .. 'restore_point', cmsgpack.pack({ horizon = 0, cursors = {}, seals = {} }))
  end
elseif not state then
  return reply('empty')
end

local lowered = {}
for partition, offset in pairs(request.add) do
  lowered[partition] = not cursor_of(partition) and offset or nil
end
for partition, offset in pairs(request.reset) do
  local cursor = lowered[partition] or cursor_of(partition)
  lowered[partition] = cursor and math.min(cursor, offset)
  state.goals[partition] = nil
end
for partition, offset in pairs(lowered) do
  set_cursor(partition, offset)
end
for partition, offset in pairs(request.skip) do
  if offset > (cursor_of(partition) or offset) then
    set_cursor(partition, offset)
  end
end
for partition, offset in pairs(request.goals) do
  if offset > (cursor_of(partition) or offset) then
    state.goals[partition] = math.max(offset, state.goals[partition] or 0)
  end
end
state.in_order = (request.in_order or state.in_order) and is_behind_on_recalls() or nil

-- A restore must read whatever is read now, from a checkpoint too.
local function lower_snapshots(offsets)
  local snapshots = load_snapshots()
  for _, snapshot in ipairs(snapshots) do
    snapshot.cursors = cmsgpack.pack(lower(cmsgpack.unpack(snapshot.cursors), offsets))
  end
  save_snapshots(snapshots)
end

if next(lowered) then
  local seals = latest_seals()
  for _, seal in ipairs(seals) do
    lower(seal.cursors, lowered)
  end
  state.walk, state.awaits_seal_until = nil, nil
  lower_snapshots(lowered)
  publish_earliest_restore_point(seals)
end
if next(request.backfill) then -- the next checkpoint has the ranges
  local firsts = {}
  for partition, range in pairs(request.backfill) do
    add_backfill(partition, range[1], range[2])
    firsts[partition] = range[1]
  end
  state.unchecked = nil
  lower_snapshots(firsts)
  publish_earliest_restore_point(latest_seals())
end

for partition, range in pairs(all_backfills()) do
  local done = request.backfilled[partition]
  if done and range[1] >= done[1] and range[2] == done[2] then
    end_backfill(partition)
  end
end
state.unchecked = request.unchecked or state.unchecked
if request.wants_checkpoint then
  state.checkpoint_requests = (state.checkpoint_requests or 0) + 1
end

state.horizon = math.max(state.horizon, request.horizon)
state.latest_until = math.max(state.latest_until, request.horizon)
if request.forget_problems then
  state.acknowledged_halt = state.problems.journal or state.acknowledged_halt
  state.counts.must_review_acknowledged = state.counts.must_review_timed_out
  state.problems = {}
end
if request.problems.journal then
  state.acknowledged_halt = nil
end
for name, text in pairs(request.problems) do
  state.problems[name] = text
end
save()
return reply('ok')
