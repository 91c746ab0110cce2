-- Puts a ranking's next rebuilds off, by a multiple of the time that one has taken. Time that has gone
-- unused counts towards that, up to a burst. If they must now wait, it tells the readers.
-- KEYS: state. ARGV: the time taken, the multiple, the burst. Times are in microseconds. Result: none.
local took, ratio, now = tonumber(ARGV[1]), tonumber(ARGV[2]), clock()
evenIfFull('HDEL', KEYS[1], '')
local last = tonumber(call('HGET', KEYS[1], 'rebuilds_from')) or 0
local from = math.max(last, now - took - ARGV[3] * ratio) + took * ratio
call('HSET', KEYS[1], 'rebuilds_from', decimal(from))
if from > now then announce(KEYS[1], 's') end
return {}
