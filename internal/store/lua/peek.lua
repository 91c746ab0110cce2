-- Reads headers.
-- KEYS: envelope. Result: the header; '' if the key is missing or not ours.
local result = headers(#KEYS)
for i = 1, #KEYS do result[i] = result[i] or '' end
return result
