-- The bytes of members, items and marks, as far as scripts read them. `store/codec.py` writes them, and has the rest.

local PLACE_BYTES = 12 -- of a member, before its field
local HEAD_BYTES = 65 -- of an item
local LEAST_FADING_PRIORITY = 2 ^ 45 -- a lower priority is the item's score; see `ranking.py`
local LAST_ARRIVAL = 2 ^ 48 - 1 -- places count down from here

local function field_of(member)
  return member:sub(PLACE_BYTES + 1)
end

local function member_of(field, item)
  return item:sub(10, 9 + PLACE_BYTES) .. field
end

local function id_of(field)
  return field:sub(4)
end

-- A number that spreads fields evenly.
local function hash_of(field)
  return (struct.unpack('>I3', field))
end

local function is_reopened(item)
  return item:byte(1) % 16 >= 8
end

-- Returns the code of its order, its priority, its arrival, the time from which it ages, and first_recalled_at.
local function item_head(item)
  local flags, priority, countdown, aged_from, first_recalled_at = struct.unpack('>BdI6I6I8', item)
  if is_reopened(item) then
    aged_from = struct.unpack('>I8', item, #item - 7)
  end
  local code = flags >= 16 and math.floor(flags / 16) % 8 or flags % 2
  return code, priority, LAST_ARRIVAL - countdown, aged_from, first_recalled_at
end

-- Returns its score, and the half-life with which it was ranked or 0.
local function item_score(item)
  if item:byte(1) < 128 then
    return struct.unpack('>d', item, 2), 0
  end
  local score, half_life = struct.unpack('>dI8', item, HEAD_BYTES + 1)
  return score, half_life
end

-- Returns until when it is kept, and its item.
local function kept_parts(kept)
  return struct.unpack('>I8', kept), kept:sub(9)
end

-- Returns the three times of `Mark.lifetime`, and the arrival of its withdrawal or 0.
local function mark_head(mark)
  return struct.unpack('>I8I8I8I8', mark)
end

-- Returns the time of its latest seat.
local function group_head(group)
  return (struct.unpack('>I8', group))
end

-- A memory's value is the turn at which it was set, and then an item, a kept one, a mark or a group.
local function remembered_value(turn, entry)
  return struct.pack('>I6', turn) .. entry
end

local function remembered_turn(value)
  return (struct.unpack('>I6', value))
end

local function remembered_entry(value)
  return value:sub(7)
end
