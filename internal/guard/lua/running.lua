-- Lists a dataset's running queries; see admit.lua.
-- KEYS: guard. ARGV: dataset. Result: their places.
local now, result, fields = clock(), {}, call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  local field, value = fields[i], fields[i + 1]
  if sub(field, 1, 1) == 'q' and sub(value, 9) == ARGV[1] and read8(value, 1) >= now then result[#result + 1] = field end
end
return result
