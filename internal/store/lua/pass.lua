-- Ends each lease that the token still holds, for a load that Redis has no room for. To those who wait, it
-- is as if the envelope had been stored and then invalidated: they get it, and no local cache keeps it.
-- KEYS: envelope, lease.
-- ARGV: those of announce.lua, token, '1' to announce even a load that nobody is known to wait for;
--   each item's: the envelope, or '' if it is too large for an announcement.
-- Result: '1', or '' if the lease was lost.
local token, announceAll = ARGV[3], ARGV[4] == '1'
local n, nextVersion = #KEYS / 2, pack8(clock() + 1)
local leases, olds, result = call('MGET', unpack(KEYS, n + 1)), headers(n), {}
for i = 1, n do
  local key, old, new = KEYS[i], olds[i], ARGV[4 + i]
  local ours = holder(leases[i]) == token
  result[i] = ours and old and '1' or ''
  if ours then call('DEL', KEYS[n + i]) end
  if ours and old and (old ~= '' or leases[i] ~= 'ew-' .. token or announceAll) then
    if old ~= '' then call('UNLINK', key) end
    if new ~= '' then announce(RELEASED, key, NO_VERSION, '\0' .. new) end
    announce(REMOVED, key, nextVersion, '')
  end
end
return withAnnouncement(result, n)
