-- Records that each key's row has changed, in its envelope and in the lease of a running load, and
-- announces it.
-- KEYS: envelope, lease. ARGV: those of announce.lua; 'r' to make the value stale, 'c' to do so for a
--   commit, 'v' for one that the running load has, or 'i' to remove it; for a commit, a time before
--   which all commits have been marked, or '0'.
-- Result: 'x' (not ours), or: 'c' (cached or loading) or 'n', the time (8 bytes), the old header.
local mark, n, now = ARGV[3], #KEYS / 2, clock()
local rightAt, removed = math.min(ARGV[4], now), {}
local packedNow, packedRightAt = pack8(now), pack8(rightAt)
local weakerMarks = ({ r = '[-w]', c = '[-wr]', i = '[-wrc]' })[mark]
local leases, result = call('MGET', unpack(KEYS, n + 1)), headers(n)
evenIfFull('GETEX', KEYS[n + 1])

-- Marks a value that no commit has marked yet.
local function markValue(key, old, flags)
  local marked = char(has(flags, MARKED) and flags or flags + MARKED, byte(old, COPIES)) .. UINT64
  if mark == 'r' then
    local version = successor(old, now, packedNow)
    call('SETRANGE', key, FLAGS - 1, marked .. version)
    return announce(SUPERSEDED, key, version, '')
  end
  -- A version must grow, so it cannot hold a time before the last one.
  local fits = rightAt > read8(old, VERSION)
  local version = fits and packedRightAt or successor(old, now, packedNow)
  local took = char(byte(old, TOOK) % SINCE_LOAD + CHANGED + (fits and 0 or SINCE_LOAD))
  local head = MAGIC .. marked .. version .. sub(old, LOADED - 1, TOOK - 1) .. took .. sub(old, TOOK + 1)
  call('SETRANGE', key, '0', head)
  -- Most such values are served for a while yet, so readers get the header and need not read them again.
  announce(EXTENDED, key, version, '\0' .. sub(old, LOADED, LOADED + 7) .. head)
end

local function markEnvelope(key, old)
  local flags = #old == HEADER_SIZE and byte(old, FLAGS)
  if mark == 'i' or not flags or has(flags, ABSENT) or has(flags, VOID) then
    -- A void load stays for those who were waiting for it. It answers nobody else.
    if old ~= '' and not (flags and has(flags, VOID)) then removed[#removed + 1] = key end
    announce(REMOVED, key, successor(old, now, packedNow), '')
  elseif not isChanged(old) then
    markValue(key, old, flags)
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
      if weakerMarks and string.find(sub(lease, 3, 3), weakerMarks) then call('SETRANGE', KEYS[n + i], '2', mark) end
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
