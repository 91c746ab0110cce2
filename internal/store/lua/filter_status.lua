-- Describes each shard.
-- KEYS: shard. ARGV: each item's: '1' to count its set bits.
-- Result: the stamp, the probes (1 byte), the blocks (4) and the count (8); '' if it is missing or doubtful.
local current, result = history(), {}
for i, key in ipairs(KEYS) do
  local head = shardHeader(key)
  result[i] = ''
  if #head == 64 and sub(head, 9, 48) == current then
    result[i] = sub(head, 1, 8) .. sub(head, PROBES) .. pack8(ARGV[i] == '1' and redis.call('BITCOUNT', key, '64', '-1') or 0)
  end
end
return result
