-- Adds one reader's counts to the fleet's, and keeps the set of hot keys.
-- KEYS: this second's counts, the last second's counts, hot keys (scored by when they cool), their rates.
-- ARGV: the weight of the last second (0 to 1), the threshold, the most hot keys, how long a key
--   stays hot in ms, then the ids, then their counts.
-- Result: the reports of the last second, then 'h' .. id for each key whose copies should be
--   checked, and 'c' .. id for each that has cooled.
local now, weight, threshold = floor(clock() / 1000), tonumber(ARGV[1]), tonumber(ARGV[2])
local hold = tonumber(ARGV[4])
local result = { call('HGET', KEYS[2], ':reports') or '0' }

for _, id in ipairs(call('ZRANGEBYSCORE', KEYS[3], '-inf', decimal(now))) do
  call('ZREM', KEYS[3], id)
  call('HDEL', KEYS[4], id)
  result[#result + 1] = 'c' .. id
end
if #ARGV == 4 then return result end

local n = (#ARGV - 4) / 2
-- A long id is counted under a digest, so that a scan of such ids takes little memory. No id holds a colon.
local fields = {}
for i = 1, n do
  local id = ARGV[4 + i]
  fields[i] = #id <= 20 and id or ':' .. sub(redis.sha1hex(id), 1, 16)
end
local last = call('HMGET', KEYS[2], unpack(fields))
for i = 1, n do
  local id = ARGV[4 + i]
  local rate = call('HINCRBY', KEYS[1], fields[i], ARGV[4 + n + i]) + weight * (last[i] or 0)
  -- A hot key stays hot down to half of the threshold, and is renewed once a second.
  if rate >= threshold / 2 then
    local cools = call('ZSCORE', KEYS[3], id)
    if (cools and tonumber(cools) <= now + hold - 1000) or
      (not cools and rate >= threshold and call('ZCARD', KEYS[3]) < tonumber(ARGV[3])) then
      call('ZADD', KEYS[3], decimal(now + hold), id)
      call('HSET', KEYS[4], id, decimal(rate))
      result[#result + 1] = 'h' .. id
    end
  end
end
call('HINCRBY', KEYS[1], ':reports', '1')
call('PEXPIRE', KEYS[1], '3000')
return result
