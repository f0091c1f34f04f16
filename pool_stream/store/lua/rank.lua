#!lua flags=no-writes
-- How many of the shard's items leave before a given one.
-- Result: ok | empty
-- @include shard
-- @include order

if not state then
  return reply('empty')
end
local ahead, has_it = count_above(order_named(request.order), request.score, request.member)
return reply('ok', { ahead = total_size(request.orders_ahead) + ahead, has_it = has_it })
