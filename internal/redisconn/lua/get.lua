-- Reads one envelope.
-- KEYS: envelope. Result: its bytes; '' if the key is missing or not a string.
local raw = try('GET', KEYS[1])
return { type(raw) == 'string' and raw or '' }
