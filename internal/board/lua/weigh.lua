-- Measures each board by its first member.
-- KEYS: sorted set, hash. Result: its size (4 bytes), and the length of that member's entry and value (4 bytes).
local n, result = #KEYS / 2, {}
for i = 1, n do
  local entry = call('ZRANGE', KEYS[i], '0', '0')[1]
  local value = entry and call('HGET', KEYS[n + i], memberOf(entry))
  result[i] = pack4(call('ZCARD', KEYS[i])) .. pack4(value and #entry + #value or 0)
end
return result
