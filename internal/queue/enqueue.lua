-- Stands in for Asynq's enqueue and schedule scripts. It stores the same, and also limits the backlog and wakes workers.
-- KEYS: the job's hash, the pending list, the scheduled set.
-- ARGV: the queue, the backlog limit (0 for none), 'pending' or 'scheduled', the job's id, its message, and a time:
--   now in nanoseconds if it is pending, or else when it is due in seconds.
-- Result: 1, or 0 if the queue is full.
local queue, limit, state, id, message, time = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5], ARGV[6]

-- Ids are random, so the job exists only if the client lost our reply and sent the command again.
if redis.call('EXISTS', KEYS[1]) == 1 then
  return 1
end
if limit > 0 and redis.call('LLEN', KEYS[2]) >= limit then
  return 0
end
if state == 'scheduled' then
  redis.call('HSET', KEYS[1], 'msg', message, 'state', state)
  redis.call('ZADD', KEYS[3], time, id)
  return 1
end
redis.call('HSET', KEYS[1], 'msg', message, 'state', state, 'pending_since', time)
redis.call('LPUSH', KEYS[2], id)
redis.pcall('PUBLISH', queue, '') -- If an ACL refuses this, workers still find the job by polling.
return 1
