-- Lists the next members of a board, in its order.
-- KEYS: sorted set. ARGV: where to start, which is '-' at first; how many to list.
-- Result: where to go on, or '' at the end; then the members.
local entries = call('ZRANGE', KEYS[1], ARGV[1], '+', 'BYLEX', 'LIMIT', '0', ARGV[2])
local result = { #entries == tonumber(ARGV[2]) and '(' .. entries[#entries] or '' }
for i, entry in ipairs(entries) do result[1 + i] = memberOf(entry) end
return result
