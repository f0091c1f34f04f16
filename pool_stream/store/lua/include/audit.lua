-- The audit sample. `domain/pool/auditing.py` has the rule. An entry is { ticket, field, arrival }.

local function audit_sample()
  state.audit = state.audit or { size = 1, seen = 0, candidates = {}, drawn = {}, probability = 1 }
  return state.audit
end

local function ticket_of(field)
  return tonumber(redis.sha1hex(string.format('%d:', request.now) .. id_of(field)):sub(1, 12), 16)
end

-- The item of an entry may have left the pool, and its id may have come back.
local function is_still(entry, head)
  return head and head.arrival == entry[3] and not head.is_reopened
end

local function fields_of_entries(entries)
  local fields = {}
  for i, entry in ipairs(entries) do
    fields[i] = entry[2]
  end
  return fields
end

-- `heads` are of items that are in no order. Returns those to be dropped, and the entries that have lost their place.
local function offer_to_sample(heads)
  local sample, listed = audit_sample(), {}
  for _, entries in ipairs({ sample.candidates, sample.drawn }) do
    for _, entry in ipairs(entries) do
      listed[entry[2]] = listed[entry[2]] or {}
      listed[entry[2]][entry[3]] = true
    end
  end
  local entries, unlisted, head_of_entry = { unpack(sample.candidates) }, {}, {}
  for _, head in ipairs(heads) do
    if head.is_reopened or not (listed[head.field] or {})[head.arrival] then
      unlisted[#unlisted + 1] = head
      if not head.is_reopened then
        entries[#entries + 1] = { ticket_of(head.field), head.field, head.arrival }
        head_of_entry[entries[#entries]] = head
        sample.seen = sample.seen + 1
      end
    end
  end
  table.sort(entries, function(a, b) return a[1] > b[1] end)

  local spared, displaced, dropped = {}, {}, {}
  sample.candidates = {}
  for place, entry in ipairs(entries) do
    if place <= sample.size then
      sample.candidates[place] = entry
      spared[head_of_entry[entry] or entry] = true
    elseif not head_of_entry[entry] then
      displaced[#displaced + 1] = entry
    end
  end
  for _, head in ipairs(unlisted) do
    if not spared[head] then
      dropped[#dropped + 1] = head
    end
  end
  return dropped, displaced
end
