-- Adds one process's counts to those of the current second. Running it twice only overstates a figure.
-- KEYS: traffic, a hash whose fields are a ring of seconds. Each holds the second, then the four counts.
-- ARGV: the size of the ring; each item's: the four counts.
-- Result: ''.
local second, ring, result = floor(clock() / 1000000), ARGV[1], {}
local field = decimal(second % ring)
for i, key in ipairs(KEYS) do
  local reads, hits, queries, micros = string.match(ARGV[1 + i], '(%d+) (%d+) (%d+) (%d+)')
  local at, r, h, q, m = string.match(call('HGET', key, field) or '', '(%d+) (%d+) (%d+) (%d+) (%d+)')
  local first = tonumber(at) ~= second
  if first then r, h, q, m = 0, 0, 0, 0 end
  call('HSET', key, field, string.format('%.0f %.0f %.0f %.0f %.0f', second, reads + r, hits + h, queries + q, micros + m))
  if first then call('PEXPIRE', key, decimal(ring * 1000)) end
  result[i] = ''
end
return result
