-- Adds one process's marks to those of the current minute. Running it twice only overstates a figure.
-- KEYS: marks, a hash whose fields are a ring of minutes. Each holds a line with the minute, and then
--   one for each cause: the count, the quoted reason and the quoted table.
-- ARGV: the size of the ring, and how many causes a minute may have; each item's: a line for each cause.
-- Result: ''.
local minute, ring, maxCauses, result = decimal(floor(clock() / 60000000)), ARGV[1], tonumber(ARGV[2]), {}
local field = decimal(minute % ring)
for i, key in ipairs(KEYS) do
  local at, stored = string.match(call('HGET', key, field) or '', '^(%d+)\n(.*)')
  if at ~= minute then stored = '' end
  local causes, counts = {}, {}
  for n, reason, name in string.gmatch(stored .. ARGV[2 + i], '(%d+) (".-") ([^\n]*)\n') do
    local cause = reason .. ' ' .. name
    if not counts[cause] and #causes >= maxCauses then cause = reason .. ' ""' end
    if not counts[cause] then causes[#causes + 1] = cause end
    counts[cause] = (counts[cause] or 0) + n
  end
  local lines = { minute .. '\n' }
  for j, cause in ipairs(causes) do lines[j + 1] = decimal(counts[cause]) .. ' ' .. cause .. '\n' end
  call('HSET', key, field, table.concat(lines))
  if at ~= minute then call('PEXPIRE', key, decimal(ring * 60000)) end
  result[i] = ''
end
return result
