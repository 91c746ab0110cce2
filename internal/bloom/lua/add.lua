-- Adds ids to each shard and to its successor, where they exist.
-- KEYS: shard, successor. ARGV: each item's: for each id, its block (4 bytes) and 16 bits (2 bytes each).
-- Result: none.
if call('EXISTS', unpack(KEYS)) == 0 then return {} end
evenIfFull('GETEX', KEYS[#KEYS])
for i, key in ipairs(KEYS) do
  local head, ids = shardHeader(key), ARGV[(i - 1) % #ARGV + 1]
  if #head == 64 then
    local probes, blocks = byte(head, PROBES), read4(head, BLOCKS)
    for at = 1, #ids, 36 do
      local start = (1 + read4(ids, at) % blocks) * 512
      for probe = 1, probes do
        local high, low = byte(ids, at + 2 + probe * 2, at + 3 + probe * 2)
        call('SETBIT', key, start + high * 256 + low, '1')
      end
    end
  end
end
return {}
