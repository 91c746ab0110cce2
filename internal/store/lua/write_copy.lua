-- Writes copies of one envelope.
-- KEYS: copy. ARGV: the envelope, its life in ms or '' for no end. Result: 'x' if the key is not ours, else ''.
local result = headers(#KEYS)
for i, key in ipairs(KEYS) do
  if result[i] then call('SET', key, ARGV[1]) end
  if result[i] and ARGV[2] ~= '' then call('PEXPIRE', key, ARGV[2]) end
  result[i] = result[i] and '' or 'x'
end
return result
