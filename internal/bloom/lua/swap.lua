-- Replaces each shard by its successor, merged with what the scan found.
-- KEYS: shard, successor. ARGV: token; each item's: a zero header and the scan's blocks.
-- Result: '1' if the shard is this build's, else ''.
local n, result = #KEYS / 2, {}
for i = 1, n do
  local shard, successor = KEYS[i], KEYS[n + i]
  if builtBy(successor, ARGV[1]) then
    call('SET', shard, ARGV[1 + i])
    call('BITOP', 'OR', shard, shard, successor)
    call('UNLINK', successor)
  end
  result[i] = builtBy(shard, ARGV[1]) and '1' or ''
end
return result
