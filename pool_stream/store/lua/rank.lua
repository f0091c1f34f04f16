#!lua flags=no-writes
-- How many of the shard's items leave before a given one.
-- Request: order, score, member.
-- Result: ok | empty
-- @include shard
-- @include order

if not state then
  return reply('empty')
end
local ahead = count_above(order_named(request.order), request.score, request.member)
if request.order == 'regular' then
  ahead = ahead + order_named('must').size
end
return reply('ok', { ahead = ahead })
