-- Tells a queue's workers that a job is ready. Unlike a plain PUBLISH, it goes to the queue's own master.
-- KEYS: any key of the queue. ARGV: the queue's channel. Result: the number of listeners.
return redis.call('PUBLISH', ARGV[1], '')
