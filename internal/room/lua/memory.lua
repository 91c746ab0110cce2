-- Tells how full the master of a key is.
-- KEYS: any key. Result: the bytes in use, maxmemory, and '1' if Redis evicts any key by itself.
--   Nothing if the server does not say.
local info = try('INFO', 'memory')
if type(info) ~= 'string' then return {} end
local function field(name)
  local _, last = string.find(info, '\n' .. name .. ':', 1, true)
  return last and string.match(info, '^[^\r]*', last + 1) or '0'
end
local used = field('used_memory') - field('mem_not_counted_for_evict')
return { decimal(used), field('maxmemory'), sub(field('maxmemory_policy'), 1, 7) == 'allkeys' and '1' or '' }
