-- Removes each id whose plan to remove it still stands.
-- KEYS: index, doomed. ARGV: token, then for each id: its number of members, and those, rotation 0 first.
-- Result: none.
local i = 2
while i <= #ARGV do
  local first, last = i + 1, i + ARGV[i]
  if call('HGET', KEYS[2], ARGV[first]) == ARGV[1] then
    call('HDEL', KEYS[2], ARGV[first])
    call('ZREM', KEYS[1], unpack(ARGV, first, last))
  end
  i = last + 1
end
return {}
