-- Reads ranges of the index.
-- KEYS: state, index. ARGV: the most members to return, then the two ends of each range.
-- Result: nothing if there is no complete index; else its number of members, then those in the ranges.
if (call('HGET', KEYS[1], 'index') or '') == '' then return {} end
local size = call('ZCARD', KEYS[2])
if size == 0 then return {} end
local result = { decimal(size - 1) }
for i = 2, #ARGV, 2 do
  local room = ARGV[1] - #result + 1
  if room <= 0 then break end
  for _, member in ipairs(call('ZRANGE', KEYS[2], ARGV[i], ARGV[i + 1], 'BYLEX', 'LIMIT', '0', decimal(room))) do
    result[#result + 1] = member
  end
end
return result
