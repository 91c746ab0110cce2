-- Stands in for Asynq's archive script, and removes the job instead.
-- KEYS: the job's hash, the active list, the lease set. ARGV: the job's id. Result: 1.
if redis.call('LREM', KEYS[2], 0, ARGV[1]) > 0 then
  redis.call('ZREM', KEYS[3], ARGV[1])
  redis.call('DEL', KEYS[1])
end
return 1
