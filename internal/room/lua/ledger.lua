-- Keeps count of the bytes that the fleet's markers take. A call that is sent twice counts twice, until those markers expire.
-- KEYS: ledger, a hash from a time in ms to the bytes that expire by then.
-- ARGV: pairs of such a time and the bytes to add, which may be negative. Result: the bytes that have not expired.
local ledger, now, total, last = KEYS[1], floor(clock() / 1000), 0, 0
evenIfFull('HDEL', ledger, '')
for i = 1, #ARGV, 2 do call('HINCRBY', ledger, ARGV[i], ARGV[i + 1]) end
local fields = call('HGETALL', ledger)
for i = 1, #fields, 2 do
  local expiry, bytes = tonumber(fields[i]), tonumber(fields[i + 1])
  if expiry > now and bytes > 0 then
    total, last = total + bytes, math.max(last, expiry)
  else
    call('HDEL', ledger, fields[i])
  end
end
if total > 0 and #ARGV > 0 then call('PEXPIRE', ledger, decimal(last - now)) end
return { decimal(total) }
