-- Records how far the change feed has got with each dataset.
-- KEYS: state. ARGV: each item's: FeedReport's CaughtUp and Followed (8 bytes each), '1' if readers must
--   hear of it at once or else '0', the filter's label, a newline, and the trouble.
-- Result: none.
local now = clock()
evenIfFull('HDEL', KEYS[1], '')
for i, key in ipairs(KEYS) do
  local label, trouble = string.match(sub(ARGV[i], 18), '(.-)\n(.*)')
  call('HSET', key, 'caught_up', decimal(read8(ARGV[i], 1)), 'filter_stamp', label, 'trouble', trouble)
  -- A consumer that is back after another's turn starts from its own last time. A time in the future is from another clock.
  local followed, known = read8(ARGV[i], 9), tonumber(call('HGET', key, 'followed') or 0)
  if followed > known or (followed > 0 and known > now) then call('HSET', key, 'followed', decimal(followed)) end
  if sub(ARGV[i], 17, 17) == '1' then try('PUBLISH', sub(key, 1, -1 - #'state') .. 'changes', 's') end
end
return {}
