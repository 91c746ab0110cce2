-- Describes each shard.
-- KEYS: shard. ARGV: each item's: '1' to count its set bits even if it is large.
-- Result: the label, the probes (1 byte), the blocks (4) and the count (8) if
--   it was taken; '' if it is missing or doubtful.
local isSound, result = newJudge(), {}
for i, key in ipairs(KEYS) do
  local head = shardHeader(key)
  result[i] = ''
  if isSound(key, head) then
    result[i] = sub(head, 1, 8) .. sub(head, PROBES)
    if ARGV[i] == '1' or read4(head, BLOCKS) <= 64 then
      result[i] = result[i] .. pack8(call('BITCOUNT', key, '64', '-1'))
    end
  end
end
return result
