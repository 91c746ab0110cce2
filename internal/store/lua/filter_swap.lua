-- Replaces a shard by its successor, merged with what the scan found.
-- KEYS: shard, successor, scratch. ARGV: token, a zero header and the scan's blocks.
-- Result: '1' if the shard is this build's, else ''.
if builtBy(KEYS[2], ARGV[1]) then
  redis.call('SET', KEYS[3], ARGV[2])
  redis.call('BITOP', 'OR', KEYS[1], KEYS[2], KEYS[3])
  redis.call('UNLINK', KEYS[2], KEYS[3])
end
return { builtBy(KEYS[1], ARGV[1]) and '1' or '' }
