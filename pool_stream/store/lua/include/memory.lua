-- A memory keeps the entries of the latest so many fields, and forgets the rest. It is a table, and an order of the
-- same name that ranks the fields by when they were set. Each value begins with its score in that order.

local function memory_named(name)
  state.memories = state.memories or {}
  if not state.memories[name] then
    state.memories[name] = new_table(name)
    state.memories[name].last_turn = 0
  end
  return state.memories[name]
end

local function memory_size(name)
  local memory = state.memories and state.memories[name]
  return memory and memory.size or 0
end

-- As `table_get`.
local function memory_get(name, fields, max_bytes)
  if memory_size(name) == 0 then
    return {}
  end
  local found = table_get(memory_named(name), fields, max_bytes)
  for field, value in pairs(found or {}) do
    found[field] = remembered_entry(value)
  end
  return found
end

-- Evicted items that were crowded have a memory of their own, so that a flood can't push the others out.
local function evicted_get(fields, max_bytes)
  local found, crowded = memory_get('evicted', fields, max_bytes), memory_get('evicted_crowded', fields, max_bytes)
  if not (found and crowded) then
    return nil
  end
  for field, item in pairs(crowded) do
    found[field] = item
  end
  return found
end

local function memory_delete(name, fields)
  if memory_size(name) == 0 then
    return
  end
  local memory, present, entries = memory_named(name), {}, {}
  for field, value in pairs(table_get(memory, fields, math.huge)) do
    present[#present + 1] = field
    entries[#entries + 1] = remembered_turn(value)
    entries[#entries + 1] = field
  end
  table_delete(memory, present)
  order_remove(order_named(name), entries)
end

-- `values` is field, value, field, value, ..., as a checkpoint has them: each keeps its turn.
local function memory_load(name, values, largest)
  local memory, ranked = memory_named(name), {}
  for i = 1, #values, 2 do
    local turn = remembered_turn(values[i + 1])
    memory.last_turn = math.max(memory.last_turn, turn)
    ranked[i], ranked[i + 1] = string.format('%d', turn), values[i]
  end
  table_set(memory, values, largest)
  order_add(order_named(name), ranked)
end

-- `entries` is field, entry, field, entry, ..., with no field that the memory has. The last is forgotten last.
local function memory_add(name, entries)
  if #entries == 0 then
    return
  end
  local memory, values, ranked, largest = memory_named(name), {}, {}, 1
  for i = 1, #entries, 2 do
    memory.last_turn = memory.last_turn + 1
    values[i], values[i + 1] = entries[i], remembered_value(memory.last_turn, entries[i + 1])
    ranked[i], ranked[i + 1] = string.format('%d', memory.last_turn), entries[i]
    largest = math.max(largest, #values[i + 1])
  end
  table_set(memory, values, largest)
  order_add(order_named(name), ranked)
end

-- Forgets at most `most` entries, and returns how many.
local function memory_trim(name, limit, most)
  local excess = math.min(memory_size(name) - limit, most)
  if excess <= 0 then
    return 0
  end
  local popped, fields = order_pop_lowest(order_named(name), excess), {}
  for i = 1, excess do
    fields[i] = popped[2 * i - 1]
  end
  table_delete(memory_named(name), fields)
  return excess
end
