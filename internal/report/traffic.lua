-- Adds one process's counts to those of the current second. Running it twice only overstates a figure.
-- KEYS: traffic, a hash whose fields are a ring of seconds. Each holds the second, then the five counts.
--   Older releases read and write only the first four.
-- ARGV: the size of the ring; each item's: the five counts.
-- Result: ''.
local second, ring, result = floor(clock() / 1000000), ARGV[1], {}
local field = decimal(second % ring)
for i, key in ipairs(KEYS) do
  local reads, hits, queries, micros, loaded = string.match(ARGV[1 + i], '(%d+) (%d+) (%d+) (%d+) (%d+)')
  local at, r, h, q, m, l = string.match(call('HGET', key, field) or '', '(%d+) (%d+) (%d+) (%d+) (%d+) ?(%d*)')
  local first = tonumber(at) ~= second
  if first then r, h, q, m, l = 0, 0, 0, 0, 0 end
  loaded = loaded + (tonumber(l) or 0)
  call('HSET', key, field, string.format('%.0f %.0f %.0f %.0f %.0f %.0f', second, reads + r, hits + h, queries + q, micros + m, loaded))
  if first then call('PEXPIRE', key, decimal(ring * 1000)) end
  result[i] = ''
end
return result
