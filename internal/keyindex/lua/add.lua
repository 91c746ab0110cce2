-- Adds ids to the index, if there is one, and withdraws any plan to remove them.
-- KEYS: index, doomed. ARGV: the number of ids, then their members, those of rotation 0 first.
-- Result: none.
if call('EXISTS', KEYS[1]) == 0 then return {} end
for first = 2, #ARGV, 1000 do
  local scored = {}
  for i = first, math.min(first + 999, #ARGV) do scored[#scored + 1], scored[#scored + 2] = '0', ARGV[i] end
  call('ZADD', KEYS[1], unpack(scored))
end
call('HDEL', KEYS[2], unpack(ARGV, 2, ARGV[1] + 1))
return {}
