-- Tells which ids are cached or being loaded. Unlike a read, it leaves the keys' idle times alone.
-- KEYS: envelope, lease. Result: '1' if either is there, else ''.
local n, result = #KEYS / 2, {}
for i = 1, n do result[i] = call('EXISTS', KEYS[i], KEYS[n + i]) > 0 and '1' or '' end
return result
