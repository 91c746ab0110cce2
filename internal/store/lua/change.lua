-- Records that each key's row has changed, in its envelope and in the lease of a running load.
-- KEYS: envelope, lease. ARGV: 'r' to make the value stale, or 'i' to remove it.
-- Result: 'x' (not ours), or: 'c' (cached or loading) or 'n', the time (8 bytes), the new
--   version (8 bytes), the old header.
local mark, n, now = ARGV[1], #KEYS / 2, clock()
local packedNow = pack8(now)
local leases = call('MGET', unpack(KEYS, n + 1))
local result = {}
evenIfFull('GETEX', KEYS[n + 1])

for i = 1, n do
  local old, lease = header(KEYS[i]), leases[i]
  if old then
    local version, cached = successor(old, now, packedNow), old ~= ''
    local flags = #old == 64 and byte(old, FLAGS)
    -- A void load stays for those who were waiting for it. It answers nobody else.
    if cached and not (flags and has(flags, VOID)) then
      if mark == 'r' and flags and not has(flags, ABSENT) then
        if not has(flags, MARKED) then flags = flags + MARKED end
        call('SETRANGE', KEYS[i], '5', char(flags, byte(old, COPIES), 207) .. version)
      else
        call('UNLINK', KEYS[i])
      end
    end

    if holder(lease) then
      cached = true
      if sub(lease, 3, 3) ~= 'i' then call('SETRANGE', KEYS[n + i], '2', mark) end
    elseif lease and sub(lease, 1, 3) == 'ew!' then
      call('DEL', KEYS[n + i])
    end
    result[i] = (cached and 'c' or 'n') .. packedNow .. version .. old
  else
    result[i] = 'x'
  end
end
return result
