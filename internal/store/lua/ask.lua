-- Notes that a reload of each key has been asked for, unless that has been noted or one is running.
-- KEYS: note, lease. ARGV: token, the life of a note in ms.
-- Result: '1' if this token has set the note, else ''.
local n, found, result = #KEYS / 2, call('MGET', unpack(KEYS)), {}
for i = 1, n do
  local first = not found[i] and not holder(found[n + i])
  if first then call('SET', KEYS[i], ARGV[1], 'PX', ARGV[2]) end
  result[i] = (first or found[i] == ARGV[1]) and '1' or ''
end
return result
