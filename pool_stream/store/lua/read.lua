#!lua flags=no-writes
-- What a decision needs: the cursors, and all that the shard has for these ids and groups.
-- Result: ok | empty (the shard is not set up) | too_big (ask for fewer)
-- @include shard
-- @include order
-- @include table
-- @include memory

if not state then
  return reply('empty')
end
local items, marks = table_get(state.items, request.fields), table_get(state.marks, request.fields)
local evicted, unmatched = evicted_get(request.fields), memory_get('unmatched', request.fields)
local groups, kept = memory_get('groups', request.groups), memory_get('kept', request.fields)
if not (items and marks and evicted and unmatched and groups and kept) then
  return reply('too_big')
end
local cursors = {}
for _, partition in ipairs(request.partitions) do
  -- Live intake takes a missing cursor for a gap, and so leaves the partition to the restore.
  if not (request.is_live and state.in_order and state.goals[partition]) then
    cursors[partition] = cursor_of(partition)
  end
end
local cutoff_order, cutoff_score
if total_size(request.bounded) >= request.capacity then
  cutoff_order, cutoff_score = lowest_of(request.bounded)
end
return reply('ok', {
  cursors = cursors,
  stamp = state.stamp,
  arrival = state.arrival,
  horizon = state.horizon,
  must_review = order_named(request.must_review).size,
  sample_size = state.audit and state.audit.size,
  cutoff_order = cutoff_order,
  cutoff_score = cutoff_score,
}, { items = items, marks = marks, evicted = evicted, unmatched = unmatched, groups = groups, kept = kept })
