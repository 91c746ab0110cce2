-- Records that each key's row has changed, in its envelope and in the lease of a running load, and
-- announces it.
-- KEYS: envelope, lease. ARGV: those of announce.lua, then 'r' to make the value stale or 'i' to remove it.
-- Result: 'x' (not ours), or: 'c' (cached or loading) or 'n', the time (8 bytes), the old header.
local mark, n, now = ARGV[3], #KEYS / 2, clock()
local packedNow, removed = pack8(now), {}
local leases, result = call('MGET', unpack(KEYS, n + 1)), headers(n)
evenIfFull('GETEX', KEYS[n + 1])

for i = 1, n do
  local key, old, lease = KEYS[i], result[i], leases[i]
  if old then
    local version, cached, kind = successor(old, now, packedNow), old ~= '', REMOVED
    local flags = #old == HEADER_SIZE and byte(old, FLAGS)
    -- A void load stays for those who were waiting for it. It answers nobody else.
    if cached and not (flags and has(flags, VOID)) then
      if mark == 'r' and flags and not has(flags, ABSENT) then
        if not has(flags, MARKED) then flags = flags + MARKED end
        call('SETRANGE', key, FLAGS - 1, char(flags, byte(old, COPIES)) .. UINT64 .. version)
        kind = SUPERSEDED
      else
        removed[#removed + 1] = key
      end
    end

    if holder(lease) then
      cached = true
      if sub(lease, 3, 3) ~= 'i' then call('SETRANGE', KEYS[n + i], '2', mark) end
    elseif lease and sub(lease, 1, 3) == 'ew!' then
      call('DEL', KEYS[n + i])
    end
    announce(kind, key, version, '')
    result[i] = (cached and 'c' or 'n') .. packedNow .. old
  else
    result[i] = 'x'
  end
end
if #removed > 0 then call('UNLINK', unpack(removed)) end
return withAnnouncement(result, n)
