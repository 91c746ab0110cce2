-- Gives up the leases that the token holds, leaves word of a failure if there was one, and wakes
-- those who wait.
-- KEYS: envelope, lease. ARGV: those of announce.lua, token; each item's: '', or how long to keep the
--   failure in ms (4 bytes) and the failure.
-- Result: ''.
local n, now, result = #KEYS / 2, pack8(clock()), {}
for i, lease in ipairs(call('MGET', unpack(KEYS, n + 1))) do
  result[i] = ''
  if holder(lease) == ARGV[3] then
    local failure, mark = ARGV[3 + i], sub(lease, 3, 3)
    call('DEL', KEYS[n + i])
    -- A change during the load may have mended its cause.
    if failure ~= '' and (mark == '-' or mark == 'w') then
      call('SET', KEYS[n + i], 'ew!' .. now .. sub(failure, 5), 'PX', decimal(read4(failure, 1)))
    end
    if failure ~= '' or mark ~= '-' then announce(RELEASED, KEYS[i], NO_VERSION, '') end
  end
end
return withAnnouncement(result, n)
