-- Reads some members of a board, for a comparison.
-- KEYS: sorted set, hash. ARGV: the members.
-- Result: the board's layout, or '' if it is missing. Then each member's value, or '' unless both keys have it.
local order, rows = KEYS[1], KEYS[2]
local result = { layoutOf(order, rows) or '' }
for i, value in ipairs(call('HMGET', rows, unpack(ARGV))) do
  result[1 + i] = value and call('ZSCORE', order, entryOf(ARGV[i], value)) and value or ''
end
return result
