-- What scripts need to know of stored items, without holding many large ones at once.

-- Returns a list in the order of `fields`, and a map by field. Both leave out those that are not there.
local function heads_of(fields)
  local list, by_field = {}, {}
  local step = math.max(1, math.min(MAX_ARGUMENTS, math.floor(MAX_BYTES / state.items.largest)))
  for first = 1, #fields, step do
    local some = { unpack(fields, first, math.min(first + step - 1, #fields)) }
    local items = table_get(state.items, some, math.huge)
    for _, field in ipairs(some) do
      local item = items[field]
      if item then
        local code, priority, arrival, aged_from = item_head(item)
        by_field[field] = {
          field = field, member = member_of(field, item), code = code, priority = priority, score = item_score(item),
          arrival = arrival, aged_from = aged_from, is_reopened = is_reopened(item),
        }
        list[#list + 1] = by_field[field]
      end
    end
  end
  return list, by_field
end

-- Of as many of the first fields as one call should read. Returns their number too.
local function items_with_marks(fields)
  local wanted = #fields
  while true do
    local some = { unpack(fields, 1, wanted) }
    local items, marks = table_get(state.items, some), table_get(state.marks, some)
    if items and marks then
      return items, marks, wanted
    end
    wanted = math.ceil(wanted / 2)
  end
end
