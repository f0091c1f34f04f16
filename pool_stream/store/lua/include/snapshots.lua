-- Snapshots of the cursors, from which the restore point is picked: the offsets from which an empty store must read.
-- Each sweep takes one when it starts. Whatever the shard learnt later, it learnt from records past those cursors.

local MAX_SNAPSHOTS = 32
local REPEAT_MS = 600000 -- keeps an idle pool's latest restore point within the journal's retention

local function load_snapshots()
  local packed = redis.call('GET', prefix .. 'snapshots')
  return packed and cmsgpack.unpack(packed) or {}
end

local function save_snapshots(snapshots)
  redis.call('SET', prefix .. 'snapshots', cmsgpack.pack(snapshots))
end

local function take_snapshot()
  local snapshots, cursors = load_snapshots(), all_cursors()
  for partition, range in pairs(all_backfills()) do -- what a backfill has yet to read is learnt later too
    cursors[partition] = math.min(cursors[partition] or range[1], range[1])
  end
  snapshots[#snapshots + 1] = {
    at = request.now,
    arrival = state.arrival,
    latest_until = state.latest_until,
    latest_expiry = state.latest_expiry,
    cursors = cmsgpack.pack(cursors),
  }
  if #snapshots > MAX_SNAPSHOTS then -- lose the one least missed for its age; a restore then reads a little more
    local victim, least = 2, math.huge
    for i = 2, #snapshots - 1 do
      local gap = (snapshots[i + 1].at - snapshots[i - 1].at) / math.max(1, request.now - snapshots[i].at)
      if gap < least then
        victim, least = i, gap
      end
    end
    table.remove(snapshots, victim)
  end
  save_snapshots(snapshots)
end

-- The latest restore point: { horizon, cursors, seals }, with the seals of the latest checkpoints, the newest first.
local function load_restore_point()
  local packed = redis.call('GET', prefix .. 'restore_point')
  return packed and cmsgpack.unpack(packed)
end

-- It goes through the outbox, behind the drops of all that it and its seals pass over, so it can't be published before
-- them. What is stored calls it `low_water`.
local function save_restore_point(point)
  redis.call('SET', prefix .. 'restore_point', cmsgpack.pack(point))
  -- After a change of `shards`, a point without a seal would hide the old shards' checkpoint from a restore.
  if request.now >= (state.awaits_seal_until or 0) then
    to_outbox(cmsgpack.pack({ 'low_water', request.now, point.horizon, point.cursors, point.seals }))
  end
end

local function latest_seals()
  return (load_restore_point() or {}).seals or {}
end

-- `picks` maps each role of a topic to an index. Without `seals`, it keeps those that it has.
local function publish_restore_point(snapshots, picks, seals)
  local cursors, checksum = {}, 0
  for role, index in pairs(picks) do
    for partition, offset in pairs(cmsgpack.unpack(snapshots[index].cursors)) do
      if partition:match('^%a+') == role then
        cursors[partition] = offset
        checksum = checksum + (role == 'journal' and 0 or offset + 1) -- restore points themselves move the journal
      end
    end
  end
  local horizon = snapshots[picks.journal].latest_until
  local last = state.low_water
  local is_news = not last or last.checksum ~= checksum or last.horizon ~= horizon
  if is_news or seals or request.now - last.at > REPEAT_MS then
    state.low_water = { checksum = checksum, horizon = horizon, at = request.now }
    save_restore_point({ horizon = horizon, cursors = cursors, seals = seals or latest_seals() })
  end
end

local function publish_earliest_restore_point(seals)
  publish_restore_point(load_snapshots(), { recalls = 1, outcomes = 1, journal = 1 }, seals)
end
