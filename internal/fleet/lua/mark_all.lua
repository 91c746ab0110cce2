-- Invalidates a whole dataset, or marks it stale. A mark that comes too soon after the last is left
-- pending, and a later poll applies it.
-- KEYS: state. ARGV: a random number; 'invalidate', 'stale', or for a commit's mark the time at which
--   the values were last known to be right.
-- Result: how long a pending mark must wait, in microseconds, or '0'.
local key, now, rightAt = KEYS[1], clock(), tonumber(ARGV[2])
evenIfFull('HDEL', key, '')
local state = readState(key)
if ARGV[2] == 'invalidate' then
  update(key, state, { invalidated = decimal(now) })
  return advance(key, state, leap, 0) or { '0' }
end
local delay, step = markDelay(state, now), rightAt and 0 or 1
if delay == 0 then return markStale(key, state, now, step, rightAt) or { '0' } end
step, rightAt = withPendingStep(state, step), withPending(state, rightAt)
update(key, state, { mark_pending = '1', pending_step = decimal(step), pending_right_at = rightAt and decimal(rightAt) or '' })
return { decimal(delay) }
