-- Records how far the change feed has got with each dataset.
-- KEYS: state. ARGV: each item's: FeedReport's CaughtUp and Followed (8 bytes each), '1' if readers must
--   hear of it at once or else '0', the filter's label, a newline, and the trouble.
-- Result: none.
evenIfFull('HDEL', KEYS[1], '')
for i, key in ipairs(KEYS) do
  local label, trouble = string.match(sub(ARGV[i], 18), '(.-)\n(.*)')
  local fields, followed = { 'caught_up', decimal(read8(ARGV[i], 1)), 'filter_stamp', label, 'trouble', trouble }, read8(ARGV[i], 9)
  if followed > 0 then fields[7], fields[8] = 'followed', decimal(followed) end
  call('HSET', key, unpack(fields))
  if sub(ARGV[i], 17, 17) == '1' then announce(key, 's') end
end
return {}
