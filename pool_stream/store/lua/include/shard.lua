-- The opening of every script on a shard: its request, its state and its cursors.
--
-- KEYS[1]  The shard's state, a MessagePack map. Its other keys are named after it and share its hash slot.
-- KEYS[2]  A key that never exists. While a slot migrates, Redis Cluster refuses a call whose keys are not all in one
--          place, so no script ever runs on half a shard.
-- ARGV[1]  The request, a MessagePack map. `store/messages.py` has the fields of each request and reply.
--
-- A reply is two MessagePack maps: one of text and numbers, with `result`, and one of binary strings.

local FORMAT = 2 -- a shard of format 1 becomes this with its next write; its entries stay readable as they are
local MAX_ARGUMENTS = 2000 -- of one command; `unpack` fails at 8,000
local MAX_BYTES = 4 * 1024 * 1024 -- of entries that one call reads

-- @include layout

local request = cmsgpack.unpack(ARGV[1])
local prefix = KEYS[1] .. ':'
local state = redis.call('GET', KEYS[1])
state = state and cmsgpack.unpack(state)
if state and state.format > FORMAT then
  return redis.error_reply('FORMAT this pool was written by a later release of pool-stream (format '
    .. state.format .. '): upgrade this worker')
end

-- Until a checkpoint is loaded to its end, the shard is empty to all but the scripts that load it.
local half_loaded = state and state.loading and state or nil
if half_loaded then
  state = nil
end

local function new_table(name)
  return { name = name, size = 0, largest = 1, buckets = 1, round = 1 }
end

local function new_state()
  return {
    set_up_at = request.now, swept_at = request.now,
    arrival = 0, horizon = 0, latest_until = 0, latest_expiry = 0,
    items = new_table('items'), marks = new_table('marks'), orders = {}, counts = {}, goals = {}, problems = {},
  }
end

-- The tables that hold a shard's entries. Its orders and indexes can be made from them.
local TABLES = { 'items', 'evicted', 'evicted_crowded', 'unmatched', 'marks', 'groups', 'kept' }

-- A memory that was never used has none.
local function table_named(name)
  return state[name] or (state.memories or {})[name]
end

-- An empty map would be packed as a list, so whatever is empty is left out.
local function pack_filled(fields)
  for name, value in pairs(fields) do
    if type(value) == 'table' and next(value) == nil then
      fields[name] = nil
    end
  end
  return cmsgpack.pack(fields)
end

local function reply(result, facts, blobs)
  facts = facts or {}
  facts.result = result
  return { pack_filled(facts), pack_filled(blobs or {}) }
end

local function save()
  state.format = FORMAT
  state.stamp = request.stamp
  redis.call('SET', KEYS[1], cmsgpack.pack(state))
end

local function count(name, amount)
  state.counts[name] = (state.counts[name] or 0) + amount
end

-- Runs a command over a list of any length, and sums its integer replies.
local function call_over(command, key, list)
  local total = 0
  for first = 1, #list, MAX_ARGUMENTS do
    total = total + redis.call(command, key, unpack(list, first, math.min(first + MAX_ARGUMENTS - 1, #list)))
  end
  return total
end

-- Cursors stay strings in Redis, since its versions differ in how they print a Lua number.
local function cursor_of(partition)
  return tonumber(redis.call('HGET', prefix .. 'cursors', partition))
end

local function is_behind_on_recalls()
  for partition in pairs(state.goals) do
    if partition:match('^%a+') == 'recalls' then
      return true
    end
  end
  return false
end

local function set_cursor(partition, offset)
  redis.call('HSET', prefix .. 'cursors', partition, string.format('%d', offset))
  if state.goals[partition] and offset >= state.goals[partition] then
    state.goals[partition] = nil
    state.in_order = state.in_order and is_behind_on_recalls() or nil
  end
end

local function all_cursors()
  local flat, cursors = redis.call('HGETALL', prefix .. 'cursors'), {}
  for i = 1, #flat, 2 do
    if flat[i]:match('^%a+') ~= 'backfill' then
      cursors[flat[i]] = tonumber(flat[i + 1])
    end
  end
  return cursors
end

-- A backfill has a cursor of its own, named as in `store/codec.py`.
local function backfill_cursor(partition, last)
  return string.format('backfill:%d:', last) .. partition
end

-- By partition: the backfill's cursor and its end.
local function all_backfills()
  local backfills = {}
  for partition, last in pairs(state.backfill_ends or {}) do
    backfills[partition] = { cursor_of(backfill_cursor(partition, last)), last }
  end
  return backfills
end

local function end_backfill(partition)
  redis.call('HDEL', prefix .. 'cursors', backfill_cursor(partition, state.backfill_ends[partition]))
  state.backfill_ends[partition] = nil
end

-- Joins a range to the one that is under way.
local function add_backfill(partition, first, last)
  state.backfill_ends = state.backfill_ends or {}
  local old_end = state.backfill_ends[partition]
  if old_end then
    first = math.min(first, cursor_of(backfill_cursor(partition, old_end)), last > old_end and old_end or first)
    last = math.max(last, old_end)
    end_backfill(partition)
  end
  state.backfill_ends[partition] = last
  set_cursor(backfill_cursor(partition, last), first)
end

local function to_outbox(entry)
  if request.has_outbox then
    redis.call('RPUSH', prefix .. 'outbox', entry)
  end
end
