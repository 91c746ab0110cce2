-- Records how far the change feed has got with each dataset.
-- KEYS: state. ARGV: each item's: when the feed was last caught up (8 bytes), '1' if readers must
--   hear of it at once or else '0', and the filter's label.
-- Result: none.
evenIfFull('HDEL', KEYS[1], '')
for i, key in ipairs(KEYS) do
  call('HSET', key, 'caught_up', decimal(read8(ARGV[i], 1)), 'filter_stamp', sub(ARGV[i], 10))
  if sub(ARGV[i], 9, 9) == '1' then try('PUBLISH', sub(key, 1, -1 - #'state') .. 'changes', 's') end
end
return {}
