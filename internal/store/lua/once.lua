-- Sets each mark to the time, unless it is there.
-- KEYS: mark. ARGV: token, the life of a mark in ms.
-- Result: '1' if this token set it, else '0'; then when it was set (8 bytes).
local mine, result = pack8(clock()) .. ARGV[1], call('MGET', unpack(KEYS))
for i, key in ipairs(KEYS) do
  local mark = result[i] or mine
  if not result[i] then call('SET', key, mine, 'PX', ARGV[2]) end
  result[i] = (sub(mark, 9) == ARGV[1] and '1' or '0') .. sub(mark, 1, 8)
end
return result
