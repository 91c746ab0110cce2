-- Reads the start of one envelope.
-- KEYS: envelope. ARGV: the last offset to read. Result: its bytes; '' if the key is missing or not a string.
local raw = try('GETRANGE', KEYS[1], '0', ARGV[1])
return { type(raw) == 'string' and raw or '' }
