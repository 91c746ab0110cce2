-- Wakes a queue's workers through the queue's own master. A cluster client would pick any master, even a dead one.
-- KEYS: a key in the queue's slot. ARGV: the queue. Result: how many heard.
return redis.call('PUBLISH', ARGV[1], '')
