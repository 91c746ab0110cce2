-- Writes copies of one envelope.
-- KEYS: copy. ARGV: the envelope. Result: 'x' if the key is not ours, else ''.
local result = headers(#KEYS)
for i, key in ipairs(KEYS) do
  if result[i] then call('SET', key, ARGV[1]) end
  result[i] = result[i] and '' or 'x'
end
return result
