-- Deletes some of a queue's jobs, and the rest of its keys once no job is left.
-- KEYS: the lists and sorted sets of job ids, and any other keys. ARGV: the stem of the jobs' keys, the most jobs to delete.
-- Result: how many jobs it deleted.
for _, key in ipairs(KEYS) do
  local kind, ids = redis.call('TYPE', key).ok, {}
  if kind == 'list' then ids = redis.call('LRANGE', key, 0, ARGV[2] - 1) end
  if kind == 'zset' then ids = redis.call('ZRANGE', key, 0, ARGV[2] - 1) end
  for _, id in ipairs(ids) do
    redis.call('UNLINK', ARGV[1] .. id)
    if kind == 'list' then redis.call('LREM', key, 1, id) else redis.call('ZREM', key, id) end
  end
  if #ids > 0 then return #ids end
end
redis.call('UNLINK', unpack(KEYS))
return 0
