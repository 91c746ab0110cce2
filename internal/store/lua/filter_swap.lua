-- Replaces a shard by its successor, merged with what the scan found.
-- KEYS: shard, successor, scratch. ARGV: token, a zero header and the scan's blocks.
-- Result: '1' if the shard is this build's, else ''.
local function ours(key)
  return sub(shardHeader(key), TOKEN, PROBES - 1) == ARGV[1]
end

if ours(KEYS[2]) then
  redis.call('SET', KEYS[3], ARGV[2])
  redis.call('BITOP', 'OR', KEYS[1], KEYS[2], KEYS[3])
  redis.call('UNLINK', KEYS[2], KEYS[3])
end
return { ours(KEYS[1]) and '1' or '' }
