-- Tells how full the master of a key is.
-- KEYS: any key. Result: the bytes in use, maxmemory, and '1' if Redis makes room by itself.
--   Nothing if the server does not say.
local info = try('INFO', 'memory')
if type(info) ~= 'string' then return {} end
local function field(name)
  local _, last = string.find(info, '\n' .. name .. ':', 1, true)
  return last and string.match(info, '^[^\r]*', last + 1) or '0'
end
local used = field('used_memory') - field('mem_not_counted_for_evict')
local policy, expiring = field('maxmemory_policy'), 0
-- Under a volatile policy it can do so only while it has keys that expire.
local keyspace = sub(policy, 1, 8) == 'volatile' and try('INFO', 'keyspace')
if type(keyspace) == 'string' then
  for count in string.gmatch(keyspace, ',expires=(%d+)') do expiring = expiring + count end
end
return { decimal(used), field('maxmemory'), (sub(policy, 1, 7) == 'allkeys' or expiring >= 1000) and '1' or '' }
