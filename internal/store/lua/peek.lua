-- Reads headers.
-- KEYS: envelope. Result: the header; '' if the key is missing or not ours.
local result = {}
for i, key in ipairs(KEYS) do result[i] = header(key) or '' end
return result
