-- Records the plan to remove ids from the index.
-- KEYS: doomed. ARGV: token, each id's member of rotation 0. Result: none.
evenIfFull('HDEL', KEYS[1], '')
for i = 2, #ARGV do call('HSET', KEYS[1], ARGV[i], ARGV[1]) end
call('EXPIRE', KEYS[1], '60')
return {}
