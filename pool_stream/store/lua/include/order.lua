-- An order is one sorted set spread over ZSets ("segments") by ranges of (score, member), lowest first.
-- Each segment but the first records its inclusive lower bound. Members move only from the top of a segment into the
-- next one, a few at a time, and the bound moves with them, so the order is exact between any two calls.

local MOVE_STEP = 1000

local function order_named(name)
  local order = state.orders[name]
  if not order then
    order = { name = name, size = 0, last_id = 0, segments = { { id = 0, size = 0 } } }
    state.orders[name] = order
  end
  return order
end

local function segment_key(order, segment)
  return prefix .. 'order:' .. order.name .. ':' .. segment.id
end

local function resize(order, segment, change)
  segment.size = segment.size + change
  order.size = order.size + change
end

-- Byte order, as in a ZSet. Lua's own `<` follows the server's locale.
local function bytes_before(a, b)
  if a == b then -- the only tie in a memory, whose members may be shorter than a head
    return false
  end
  local head_a, head_b = struct.unpack('>I6', a), struct.unpack('>I6', b)
  if head_a ~= head_b then
    return head_a < head_b
  end
  for i = 7, math.min(#a, #b) do
    if a:byte(i) ~= b:byte(i) then
      return a:byte(i) < b:byte(i)
    end
  end
  return #a < #b
end

local function segment_of(segments, score, member)
  local low, high = 1, #segments
  while low < high do
    local sum = low + high + 1
    local middle = (sum - sum % 2) / 2
    local bound = segments[middle]
    if score < bound.score or (score == bound.score and bytes_before(member, bound.member)) then
      high = middle - 1
    else
      low = middle
    end
  end
  return segments[low], low
end

-- `entries` is score, member, score, member, ...
local function by_segment(order, entries, with_scores)
  local segments, groups = order.segments, {}
  if with_scores and #segments == 1 then
    return { [segments[1]] = entries }
  end
  local group
  local floor, ceiling = 0, 0 -- the scores that surely belong in `group`; sorted entries seldom need a search
  for i = 1, #entries, 2 do
    local score = tonumber(entries[i])
    if score <= floor or score >= ceiling then
      local segment, index = segment_of(segments, score, entries[i + 1])
      floor = index > 1 and segment.score or -math.huge
      ceiling = index < #segments and segments[index + 1].score or math.huge
      group = groups[segment] or {}
      groups[segment] = group
    end
    if with_scores then
      group[#group + 1] = entries[i]
    end
    group[#group + 1] = entries[i + 1]
  end
  return groups
end

local function order_add(order, entries)
  for segment, group in pairs(by_segment(order, entries, true)) do
    resize(order, segment, call_over('ZADD', segment_key(order, segment), group))
  end
end

local function order_remove(order, entries)
  for segment, members in pairs(by_segment(order, entries, false)) do
    resize(order, segment, -call_over('ZREM', segment_key(order, segment), members))
  end
end

-- Returns member, score, member, score, ...
local function order_pop_lowest(order, wanted)
  local popped = {}
  for _, segment in ipairs(order.segments) do
    local taken = math.min(wanted, segment.size)
    if taken > 0 then
      local flat = redis.call('ZPOPMIN', segment_key(order, segment), taken)
      resize(order, segment, -taken)
      wanted = wanted - taken
      if #popped == 0 then
        popped = flat
      else
        for i = 1, #flat do
          popped[#popped + 1] = flat[i]
        end
      end
    end
  end
  return popped
end

-- As a string, which keeps every digit.
local function order_lowest_score(order)
  local segment = order.segments[1]
  return redis.call('ZRANGE', segment_key(order, segment), 0, 0, 'WITHSCORES')[2]
end

local function total_size(names)
  local size = 0
  for _, name in ipairs(names) do
    size = size + order_named(name).size
  end
  return size
end

-- Returns the name of the first of these orders that has a member, and its lowest score.
local function lowest_of(names)
  for _, name in ipairs(names) do
    if order_named(name).size > 0 then
      return name, order_lowest_score(order_named(name))
    end
  end
end

local function order_highest(order, skip, wanted)
  local members = {}
  for i = #order.segments, 1, -1 do
    local segment = order.segments[i]
    if skip < segment.size and #members < wanted then
      local last = skip + wanted - #members - 1
      for _, member in ipairs(redis.call('ZRANGE', segment_key(order, segment), skip, last, 'REV')) do
        members[#members + 1] = member
      end
    end
    skip = math.max(0, skip - segment.size)
  end
  return members
end

-- Also returns whether the order has that member.
local function count_above(order, score, member)
  local home, above = segment_of(order.segments, score, member), 0
  for i = #order.segments, 1, -1 do
    if order.segments[i] == home then
      break
    end
    above = above + order.segments[i].size
  end
  local key = segment_key(order, home)
  -- The member may belong to another shard, so its place is found by bisection.
  local low, high = 0, home.size
  while low < high do
    local middle = math.floor((low + high) / 2)
    local found = redis.call('ZRANGE', key, middle, middle, 'REV', 'WITHSCORES')
    local found_score = tonumber(found[2])
    if found_score > score or (found_score == score and bytes_before(member, found[1])) then
      low = middle + 1
    else
      high = middle
    end
  end
  return above + low, redis.call('ZRANGE', key, low, low, 'REV')[1] == member
end

local function move_top(order, from, to, wanted)
  local key = segment_key(order, from)
  local flat = redis.call('ZRANGE', key, -wanted, -1, 'WITHSCORES')
  to.member, to.score = flat[1], tonumber(flat[2])
  for i = 1, #flat, 2 do
    flat[i], flat[i + 1] = flat[i + 1], flat[i]
  end
  call_over('ZADD', segment_key(order, to), flat)
  redis.call('ZREMRANGEBYRANK', key, -wanted, -1)
  from.size, to.size = from.size - wanted, to.size + wanted
end

local function forget_empty_segments(order)
  local kept = {}
  for _, segment in ipairs(order.segments) do
    if segment.size > 0 then
      kept[#kept + 1] = segment
    elseif #kept > 0 then
      kept[#kept].owes = nil
    end
  end
  order.segments = #kept > 0 and kept or { { id = 0, size = 0 } }
end

-- A split makes a segment owe its upper half to a new neighbour; a merge makes it owe everything to the next one.
local function plan_move(order, index, limit)
  local segment, above = order.segments[index], order.segments[index + 1]
  if segment.size > limit then
    order.last_id = order.last_id + 1
    table.insert(order.segments, index + 1, { id = order.last_id, size = 0 })
    segment.owes = math.ceil(math.min(segment.size / 2, limit * 0.6))
  elseif above and segment.size > 0 and segment.size + above.size <= limit / 2 then
    segment.owes = segment.size
  end
end

-- Moves at most `budget` members.
local function order_balance(order, limit, budget)
  forget_empty_segments(order)
  if #order.segments == 1 and order.size <= limit then
    return
  end
  for _, threshold in ipairs({ 1.5 * limit, 0 }) do -- the fullest first, so that none reaches twice the limit
    local index = 1
    while index <= #order.segments and budget > 0 do
      local segment = order.segments[index]
      if segment.size > threshold and not segment.owes then
        plan_move(order, index, limit)
      end
      if segment.size > threshold and segment.owes then
        local step = math.min(segment.owes, segment.size, budget, MOVE_STEP)
        move_top(order, segment, order.segments[index + 1], step)
        budget = budget - step
        segment.owes = segment.owes > step and segment.owes - step or nil
      else
        index = index + 1
      end
    end
  end
  forget_empty_segments(order)
end
