-- Records that each key's row has changed, in its envelope and in the lease of a running load, and
-- announces it.
-- KEYS: envelope, lease. ARGV: those of announce.lua; 'r' to make the value stale, 'c' to do so for a
--   commit, or 'i' to remove it; for 'c', a time before which all commits have been marked, or '0'.
-- Result: 'x' (not ours), or: 'c' (cached or loading) or 'n', the time (8 bytes), the old header.
local mark, n, now = ARGV[3], #KEYS / 2, clock()
local rightAt, packedNow, removed = math.min(ARGV[4], now), pack8(now), {}
local weakerMarks = ({ r = '[-w]', c = '[-wr]', i = '[-wrc]' })[mark]
local leases, result = call('MGET', unpack(KEYS, n + 1)), headers(n)
evenIfFull('GETEX', KEYS[n + 1])

-- Marks a value that no commit has marked yet, and returns its new version.
local function markValue(key, old, flags)
  local version = successor(old, now, packedNow)
  if mark == 'c' then
    -- A version must grow, so it cannot hold a time before the last one.
    local fits = rightAt > read8(old, VERSION)
    if fits then version = pack8(rightAt) end
    call('SETRANGE', key, TOOK - 1, char(byte(old, TOOK) % SINCE_LOAD + CHANGED + (fits and 0 or SINCE_LOAD)))
  end
  if not has(flags, MARKED) then flags = flags + MARKED end
  call('SETRANGE', key, FLAGS - 1, char(flags, byte(old, COPIES)) .. UINT64 .. version)
  return version
end

local function markEnvelope(key, old)
  local flags = #old == HEADER_SIZE and byte(old, FLAGS)
  if mark == 'i' or not flags or has(flags, ABSENT) or has(flags, VOID) then
    -- A void load stays for those who were waiting for it. It answers nobody else.
    if old ~= '' and not (flags and has(flags, VOID)) then removed[#removed + 1] = key end
    announce(REMOVED, key, successor(old, now, packedNow), '')
  elseif not isChanged(old) then
    announce(SUPERSEDED, key, markValue(key, old, flags), '')
  elseif mark == 'r' then -- The caller may not have heard of the commit yet.
    announce(SUPERSEDED, key, sub(old, VERSION, VERSION + 7), '')
  end
end

for i = 1, n do
  local old, lease = result[i], leases[i]
  if old then
    markEnvelope(KEYS[i], old)
    local loading = holder(lease)
    if loading then
      if string.find(sub(lease, 3, 3), weakerMarks) then call('SETRANGE', KEYS[n + i], '2', mark) end
    elseif lease and sub(lease, 1, 3) == 'ew!' then
      call('DEL', KEYS[n + i])
    end
    result[i] = ((loading or old ~= '') and 'c' or 'n') .. packedNow .. old
  else
    result[i] = 'x'
  end
end
if #removed > 0 then call('UNLINK', unpack(removed)) end
return withAnnouncement(result, n)
