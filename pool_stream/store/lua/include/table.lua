-- A table is one map spread over hashes ("buckets") by linear hashing. A field begins with three bytes of its own hash.
-- Bucket `buckets - round` is the next to split. While `moving` is set, the newest bucket is still being filled from
-- its parent, a few entries at a time, and both are consulted.

local SCAN_STEP = 100
local PROBE_FIELDS = 48
local PROBE_VALUE_BYTES = { 256, 16 * 1024, 1024 * 1024 } -- one must be above the server's `hash-max-listpack-value`

local function bucket_key(map, bucket)
  return prefix .. map.name .. ':' .. bucket
end

local function bucket_of(map, field)
  local bucket = hash_of(field) % (2 * map.round)
  return bucket < map.buckets and bucket or bucket - map.round
end

-- `list` is fields, or with a `stride` of 2 field, value, field, value, ...
local function by_bucket(map, list, stride)
  if map.buckets == 1 then
    return { [0] = list }
  end
  local groups, sizes = {}, {} -- `#` is a search
  for i = 1, #list, stride do
    local bucket = bucket_of(map, list[i])
    local group, size = groups[bucket], sizes[bucket]
    if not group then
      group, size = {}, 0
      groups[bucket] = group
    end
    group[size + 1] = list[i]
    if stride == 2 then
      group[size + 2] = list[i + 1]
    end
    sizes[bucket] = size + stride
  end
  return groups
end

local function parent_key(map, bucket)
  return map.moving and bucket == map.buckets - 1 and bucket_key(map, bucket - map.round)
end

-- Returns field -> value for those that exist, or nil if that is more than one call should read.
local function table_get(map, fields, max_bytes)
  local found, bytes = {}, 0
  if map.size == 0 then
    return found
  end
  local step = math.max(1, math.min(MAX_ARGUMENTS, math.floor(MAX_BYTES / map.largest)))
  for bucket, group in pairs(by_bucket(map, fields, 1)) do
    for _, key in ipairs({ bucket_key(map, bucket), parent_key(map, bucket) or nil }) do
      for first = 1, #group, step do
        local values = redis.call('HMGET', key, unpack(group, first, math.min(first + step - 1, #group)))
        for i = 1, #values do
          local value = values[i]
          if value then
            found[group[first + i - 1]] = value
            bytes = bytes + #value
          end
        end
        if bytes > (max_bytes or MAX_BYTES) and #fields > 1 and not request.whole then
          return nil
        end
      end
    end
  end
  return found
end

local keep_before -- see the end

local function table_set(map, entries, largest)
  if #entries == 0 then
    return
  end
  keep_before(map, entries, 2)
  map.largest = math.max(map.largest, largest)
  for bucket, group in pairs(by_bucket(map, entries, 2)) do
    map.size = map.size + call_over('HSET', bucket_key(map, bucket), group)
    if parent_key(map, bucket) then
      local fields = {}
      for i = 1, #group, 2 do
        fields[#fields + 1] = group[i]
      end
      map.size = map.size - call_over('HDEL', parent_key(map, bucket), fields)
    end
  end
end

local function table_delete(map, fields)
  if #fields == 0 then
    return
  end
  keep_before(map, fields, 1)
  for bucket, group in pairs(by_bucket(map, fields, 1)) do
    map.size = map.size - call_over('HDEL', bucket_key(map, bucket), group)
    if parent_key(map, bucket) then
      map.size = map.size - call_over('HDEL', parent_key(map, bucket), group)
    end
  end
end

-- Each Redis process hashes with its own seed. After a restart, failover or migration, a cursor would skip entries.
-- Some services keep INFO from scripts, so the seed is told by the order that it gives to a probe's fields.
-- Returns false if even the longest value leaves the probe a flat list, which keeps the order of insertion.
local function hash_seed()
  local key, fields, entries = prefix .. 'probe', {}, {}
  for i = 1, PROBE_FIELDS do
    fields[i] = 'field-' .. i
    entries[2 * i - 1] = fields[i]
    entries[2 * i] = ''
  end
  for _, bytes in ipairs(PROBE_VALUE_BYTES) do
    entries[2] = string.rep('x', bytes)
    call_over('HSET', key, entries)
    local listed = redis.call('HGETALL', key)
    call_over('HDEL', key, fields)
    local order = {}
    for i = 1, PROBE_FIELDS do
      order[i] = listed[2 * i - 1]
    end
    if table.concat(order) ~= table.concat(fields) then
      return redis.sha1hex(table.concat(order))
    end
  end
  return false
end

local server

-- Moves `place.cursor` on. Returns a page of field, value, ..., and what it cost in entries of ordinary size.
local function scan_bucket(map, bucket, place)
  if server == nil then
    server = hash_seed()
  end
  if place.server ~= server then
    place.server, place.cursor = server, '0'
  end
  local step = math.max(1, math.min(SCAN_STEP, math.floor(MAX_BYTES / map.largest)))
  local key = bucket_key(map, bucket)
  -- Where no cursor can be trusted a bucket is read whole, as HSCAN reads any that is a flat list.
  local page = server and redis.call('HSCAN', key, place.cursor, 'COUNT', step) or { '0', redis.call('HGETALL', key) }
  local flat, bytes = page[2], 0
  for i = 2, #flat, 2 do
    bytes = bytes + #flat[i]
  end
  place.cursor = page[1]
  return flat, 1 + math.max(#flat / 2, bytes / 1024)
end

-- One page of a walk that meets every entry which stays throughout: entries only ever move to later buckets.
-- `place` is { bucket, cursor, server }. Also returns whether the walk is over.
local function table_scan(map, place)
  local flat, cost = scan_bucket(map, place.bucket, place)
  if place.cursor == '0' then
    place.bucket = place.bucket + 1
  end
  return flat, cost, place.bucket >= map.buckets
end

-- Visits about `budget` entries at most.
local function table_balance(map, limit, budget)
  while budget > 0 and (map.moving or map.size > limit * map.round) do
    if not map.moving then
      map.buckets, map.moving = map.buckets + 1, { cursor = '0' }
    end
    local child = map.buckets - 1
    local flat, cost = scan_bucket(map, child - map.round, map.moving)
    local entries, fields = {}, {}
    for i = 1, #flat, 2 do
      if bucket_of(map, flat[i]) == child then
        fields[#fields + 1] = flat[i]
        entries[#entries + 1] = flat[i]
        entries[#entries + 1] = flat[i + 1]
      end
    end
    call_over('HSET', bucket_key(map, child), entries)
    call_over('HDEL', bucket_key(map, child - map.round), fields)
    budget = budget - cost
    map.moving = map.moving.cursor ~= '0' and map.moving or nil
    if not map.moving and map.buckets == 2 * map.round then
      map.round = map.buckets
    end
  end
end

-- Empties a table that nothing else writes to, about `budget` entries a call. Returns what is left of the budget.
local function table_clear(map, budget)
  map.clearing = map.clearing or { bucket = 0, cursor = '0' }
  while map.size > 0 and budget > 0 do
    local key, fields = bucket_key(map, map.clearing.bucket), {}
    local flat, cost, over = table_scan(map, map.clearing)
    for i = 1, #flat, 2 do
      fields[#fields + 1] = flat[i]
    end
    local deleted = call_over('HDEL', key, fields)
    map.size = over and 0 or map.size - deleted
    budget = budget - cost
  end
  return budget
end

-- A checkpoint shows the shard as it was when its walk began (see `checkpoint.lua`). So the first change of an entry
-- that the walk has yet to meet keeps the old value in the table `before`, or '' if there was none.
function keep_before(map, list, stride)
  local suffix = state.walk and state.walk.suffixes[map.name]
  if not suffix or #list == 0 then
    return
  end
  local fields, suffixed = {}, {}
  for i = 1, #list, stride do
    fields[#fields + 1] = list[i]
    suffixed[#fields] = list[i] .. suffix
  end
  local kept, old = table_get(state.before, suffixed, 4 * MAX_BYTES), table_get(map, fields, 4 * MAX_BYTES)
  if not (kept and old) or state.before.size > state.walk.room then -- the write matters more than the checkpoint
    state.walk = nil
    return
  end
  local entries = {}
  for i, field in ipairs(fields) do
    if not kept[suffixed[i]] then
      entries[#entries + 1] = suffixed[i]
      entries[#entries + 1] = old[field] or ''
    end
  end
  table_set(state.before, entries, map.largest)
  table_balance(state.before, request.segment_size, 3 * #fields)
end
