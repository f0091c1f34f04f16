-- What follows each addition: evicting, forgetting, and splitting the keys that have grown too large.

local MAX_REMEMBERED_BYTES = 2 * MAX_BYTES -- of the items that one call evicts from one order

-- `fields` has the worst first. Small newcomers can evict very large items, and then only the best are copied.
local function remember_evicted(name, fields)
  local first, items = 1, table_get(state.items, fields, MAX_REMEMBERED_BYTES)
  while not items do
    first = math.ceil((first + #fields) / 2)
    items = table_get(state.items, { unpack(fields, first) }, MAX_REMEMBERED_BYTES)
  end
  local entries = {}
  for i = first, #fields do
    entries[#entries + 1] = fields[i]
    entries[#entries + 1] = items[fields[i]]
  end
  memory_delete(name, fields)
  memory_add(name, entries)
  count('evicted_forgotten', first - 1)
end

-- For items that have left this order. `listed` is member, score, member, score, ...
local function drop(name, reason, fields, listed)
  if reason == 'evicted' and request.limits.evicted > 0 then
    remember_evicted(request.remembered_in[name], fields)
  end
  table_delete(state.items, fields)
  count(reason, #fields)
  to_outbox(cmsgpack.pack({ reason, request.now, request.rules_version, listed }))
end

local function drop_heads(heads)
  for _, name in ipairs(request.bounded) do
    for _, reason in ipairs({ 'evicted', 'expired' }) do
      local fields, listed = {}, {}
      for _, head in ipairs(heads) do
        local has_expired = request.audits and head.aged_from < request.stale_before
        if request.order_names[head.code] == name and reason == (has_expired and 'expired' or 'evicted') then
          fields[#fields + 1] = head.field
          listed[#listed + 1] = head.member
          listed[#listed + 1] = head.score
        end
      end
      if #fields > 0 then
        drop(name, reason, fields, listed)
      end
    end
  end
end

-- Returns whether it was there.
local function leave_order(head)
  local order = order_named(request.order_names[head.code])
  local size = order.size
  order_remove(order, { head.priority, head.member })
  return order.size < size
end

-- For entries that have left the audit sample. An item that a new record has put back in its order stays.
local function release(entries)
  local _, heads = heads_of(fields_of_entries(entries))
  local dropped = {}
  for _, entry in ipairs(entries) do
    local head = heads[entry[2]]
    if is_still(entry, head) then
      if leave_order(head) then
        order_add(order_named(request.order_names[head.code]), { string.format('%.17g', head.priority), head.member })
      else
        dropped[#dropped + 1] = head
      end
    end
  end
  drop_heads(dropped)
end

-- For items that have left their orders.
local function let_go(heads)
  if not request.audits then
    return drop_heads(heads)
  end
  local dropped, displaced = offer_to_sample(heads)
  drop_heads(dropped)
  release(displaced)
end

local function evict_from(order, wanted)
  local popped, fields = order_pop_lowest(order, wanted), {}
  for i = 1, wanted do
    fields[i] = field_of(popped[2 * i - 1])
  end
  if request.audits or tonumber(popped[#popped]) >= LEAST_FADING_PRIORITY then
    let_go((heads_of(fields)))
  else -- the order has told all that a drop says, so no item is read
    drop(order.name, 'evicted', fields, popped)
  end
end

local function evict(most)
  local excess, evicted = math.min(total_size(request.bounded) - request.capacity, most), 0
  for _, name in ipairs(request.bounded) do
    local wanted = math.min(excess - evicted, order_named(name).size)
    if wanted > 0 then
      evict_from(order_named(name), wanted)
      evicted = evicted + wanted
    end
  end
  return evicted
end

-- `added` has how many entries this call gave each table, order and memory.
-- Returns the number evicted, and the numbers forgotten by kind of memory.
local function keep_within_bounds(added)
  if state.audit and not request.audits then
    release(state.audit.candidates)
    release(state.audit.drawn)
    state.audit = nil
  end
  local evicted, forgotten = evict((added.items or 0) + request.spare_work), {}
  for name, memory in pairs(state.memories or {}) do
    added[name] = (added[name] or 0) + evicted
    local kind = name:match('^%a+') -- both memories of evicted items count as one
    local trimmed = memory_trim(name, request.limits[kind], added[name] + request.spare_work)
    forgotten[kind] = (forgotten[kind] or 0) + trimmed
    count(kind .. '_forgotten', trimmed)
    table_balance(memory, request.segment_size, 3 * added[name] + request.spare_work)
  end
  for name, order in pairs(state.orders) do
    order_balance(order, request.segment_size, 2 * (added[name] or 0) + request.spare_work)
  end
  for _, name in ipairs({ 'items', 'marks' }) do
    table_balance(state[name], request.segment_size, 3 * (added[name] or 0) + request.spare_work)
  end
  return evicted, forgotten
end
