-- Creates a shard's successor, whole and empty.
-- KEYS: successor. ARGV: stamp, the header from the token on, the offset of the last byte. Result: none.
local current = history()
if not current then return redis.error_reply('ERR the Bloom filter needs the INFO command, to notice failovers') end
redis.call('UNLINK', KEYS[1])
redis.call('SETRANGE', KEYS[1], ARGV[3], '\0')
redis.call('SETRANGE', KEYS[1], '0', ARGV[1] .. current .. ARGV[2])
return {}
