-- Reads a dataset's state, giving it a generation if it has none.
-- KEYS: state, refreshers. ARGV: a random generation.
-- Result: the time, the number of live refreshers, then the state's fields and values.
local now = clock()
if call('HEXISTS', KEYS[1], 'generation') == 0 then
  evenIfFull('HDEL', KEYS[1], '')
  call('HSET', KEYS[1], 'generation', ARGV[1])
end
local result = call('HGETALL', KEYS[1])
table.insert(result, 1, decimal(call('ZCOUNT', KEYS[2], decimal(now), '+inf')))
table.insert(result, 1, decimal(now))
return result
