-- Sets a mark that holds the time, unless it is there.
-- KEYS: mark. ARGV: token; each item's: its life in ms.
-- Result: '1' if this token set it, else '0'; then when it was set (8 bytes).
local now, result = pack8(clock()), {}
for i, key in ipairs(KEYS) do
  local mark = call('GET', key)
  if not mark then
    mark = now .. ARGV[1]
    call('SET', key, mark, 'PX', ARGV[1 + i])
  end
  result[i] = (sub(mark, 9) == ARGV[1] and '1' or '0') .. sub(mark, 1, 8)
end
return result
