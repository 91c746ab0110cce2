-- Gives up the leases that the token holds, leaving word of a failure if there was one.
-- KEYS: lease. ARGV: token; each item's: '', or how long to keep the failure in ms (4 bytes), its kind and message.
-- Result: none.
local now = pack8(clock())
for i, lease in ipairs(call('MGET', unpack(KEYS))) do
  if holder(lease) == ARGV[1] then
    local failure = ARGV[1 + i]
    call('DEL', KEYS[i])
    -- A change during the load may have mended its cause.
    if failure ~= '' and sub(lease, 3, 3) == '-' then
      call('SET', KEYS[i], 'ew!' .. now .. sub(failure, 5), 'PX', decimal(read4(failure, 1)))
    end
  end
end
return {}
