#!lua flags=allow-oom
-- The items that are drawn for the audit, with their marks. Nothing is claimed.
-- With `next_size` it first draws the candidates, unless those of the last draw still wait.
-- Result: ok | behind
-- @include shard
-- @include table
-- @include heads
-- @include audit

if not state or (cursor_of(request.partition) or -1) < request.offset then
  return reply('behind')
end
local sample = audit_sample()

local function still_there(entries)
  local _, heads = heads_of(fields_of_entries(entries))
  local left = {}
  for _, entry in ipairs(entries) do
    if is_still(entry, heads[entry[2]]) then
      left[#left + 1] = entry
    end
  end
  return left
end

sample.drawn = still_there(sample.drawn)
if request.next_size and #sample.drawn == 0 then
  sample.drawn = still_there(sample.candidates)
  sample.probability = math.min(1, sample.size / math.max(1, sample.seen))
  sample.size, sample.seen, sample.candidates = request.next_size, 0, {}
end
request.stamp = state.stamp -- no entry has changed, so writes need not compare theirs
save()

local items, marks = items_with_marks(fields_of_entries(sample.drawn))
return reply('ok', { probability = sample.probability, horizon = state.horizon }, { items = items, marks = marks })
