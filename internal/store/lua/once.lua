-- Sets a note to the time, unless it is there.
-- KEYS: note. ARGV: token, the life of a note in ms.
-- Result: '1' if this token set it, else '0'; then when it was set (8 bytes).
call('SET', KEYS[1], pack8(clock()) .. ARGV[1], 'NX', 'PX', ARGV[2])
local note = call('GET', KEYS[1])
return { (sub(note, 9) == ARGV[1] and '1' or '0') .. sub(note, 1, 8) }
