-- Measures a queue.
-- KEYS: the pending list, the active list, the scheduled set, the retry set. ARGV: the stem of the jobs' keys.
-- Result: the jobs that are waiting, running and delayed, and since when the oldest has waited (milliseconds, or 0).
local oldest = redis.call('LINDEX', KEYS[1], -1)
local since = oldest and redis.call('HGET', ARGV[1] .. oldest, 'pending_since')
return {
  redis.call('LLEN', KEYS[1]),
  redis.call('LLEN', KEYS[2]),
  redis.call('ZCARD', KEYS[3]) + redis.call('ZCARD', KEYS[4]),
  since and math.floor(tonumber(since) / 1e6) or 0,
}
