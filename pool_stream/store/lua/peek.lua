#!lua flags=no-writes
-- A page of an order, best first, with the marks of its items. Nothing is claimed.
-- Result: ok (`more` says whether the order goes on) | behind
-- @include shard
-- @include order
-- @include table
-- @include heads

if not state or (request.partition and (cursor_of(request.partition) or -1) < request.offset) then
  return reply('behind')
end
local order = order_named(request.order)
local skip = request.skip < 0 and math.max(0, order.size + request.skip) or request.skip
local fields = {}
for i, member in ipairs(order_highest(order, skip, request.count)) do
  fields[i] = field_of(member)
end
local items, marks, taken = items_with_marks(fields)
return reply('ok', { more = skip + taken < order.size, horizon = state.horizon }, { items = items, marks = marks })
