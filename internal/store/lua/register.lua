-- Records that a refresher serves a dataset.
-- KEYS: state, refreshers. ARGV: its name, how long it counts as alive in ms, then state fields and values.
-- Result: how many refreshers have died without leaving.
local now = clock()
local dead = call('ZREMRANGEBYSCORE', KEYS[2], '-inf', decimal(now))
call('ZADD', KEYS[2], decimal(now + ARGV[2] * 1000), ARGV[1])
call('HSET', KEYS[1], unpack(ARGV, 3))
return { decimal(dead) }
