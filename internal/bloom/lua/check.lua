-- Reads each id's block.
-- KEYS: shard. ARGV: each item's: its block (4 bytes).
-- Result: the label, the probes (1 byte) and the block; '' if the shard is missing or doubtful.
local isSound, result = newJudge(), {}
for i, key in ipairs(KEYS) do
  local head = shardHeader(key)
  result[i] = ''
  if isSound(key, head) then
    local start = (1 + read4(ARGV[i], 1) % read4(head, BLOCKS)) * 64
    result[i] = sub(head, 1, 8) .. sub(head, PROBES, PROBES) .. call('GETRANGE', key, start, start + 63)
  end
end
return result
