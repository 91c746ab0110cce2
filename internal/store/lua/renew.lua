-- Extends the leases that the token holds.
-- KEYS: lease. ARGV: token, lease in ms. Result: none.
for i, lease in ipairs(call('MGET', unpack(KEYS))) do
  if holder(lease) == ARGV[1] then call('PEXPIRE', KEYS[i], ARGV[2]) end
end
return {}
