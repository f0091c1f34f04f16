#!lua flags=no-writes
-- A page of an order, best first, with the marks of its items. Nothing is claimed.
-- Result: ok (`more` says whether the order goes on) | behind
-- @include shard
-- @include order
-- @include table

if not state or (request.partition and (cursor_of(request.partition) or -1) < request.offset) then
  return reply('behind')
end
local order = order_named(request.order)
local skip = request.skip < 0 and math.max(0, order.size + request.skip) or request.skip
local members, wanted = order_highest(order, skip, request.count), request.count
local fields, items, marks
repeat
  fields = {}
  for i = 1, math.min(wanted, #members) do
    fields[i] = field_of(members[i])
  end
  items, marks = table_get(state.items, fields), table_get(state.marks, fields)
  wanted = math.ceil(wanted / 2)
until items and marks
return reply('ok', { more = skip + #fields < order.size, horizon = state.horizon },
  { items = items, marks = marks })
