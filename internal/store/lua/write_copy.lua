-- Writes copies of one envelope.
-- KEYS: copy. ARGV: the envelope. Result: 'x' if the key is not ours, else ''.
local result = {}
for i, key in ipairs(KEYS) do
  result[i] = 'x'
  if header(key) then
    call('SET', key, ARGV[1])
    result[i] = ''
  end
end
return result
