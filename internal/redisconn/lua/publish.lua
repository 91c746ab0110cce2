-- Publishes through the master of a key. A cluster client would pick any master, even a dead one.
-- KEYS: a key that was just written. ARGV: channel, message. Result: none.
call('PUBLISH', ARGV[1], ARGV[2])
return {}
