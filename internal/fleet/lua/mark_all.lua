-- Invalidates a whole dataset, or marks it stale. A mark that comes within a second of the last is
-- left pending, and a later poll applies it.
-- KEYS: state. ARGV: a random number, 'invalidate' or 'stale'.
-- Result: how long a pending mark must wait, in microseconds, or '0'.
local key, now = KEYS[1], clock()
evenIfFull('HDEL', key, '')
local state = readState(key)
if ARGV[2] == 'invalidate' then
  update(key, state, { invalidated = decimal(now) })
  return advance(key, state, leap, 0) or { '0' }
end
local delay = markDelay(state, now)
if delay == 0 then return markStale(key, state, now, 1) or { '0' } end
update(key, state, { mark_pending = '1' })
return { decimal(delay) }
