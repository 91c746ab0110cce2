-- Stores each envelope whose lease the token still holds, ends that lease, and announces it.
-- KEYS: envelope, lease.
-- ARGV: those of announce.lua, token, the life of an absent marker and of a void load in ms, '1' to
--   announce even a first load that nobody is known to wait for, the size of the largest envelope
--   that the announcement carries; each item's: the envelope.
-- Result: the start of the envelope as it was stored, up to where it stops differing from the one
--   given; '' if the lease was lost.
local token, absentLife, voidLife, announceAll = ARGV[3], ARGV[4], ARGV[5], ARGV[6] == '1'
local maxCarried = tonumber(ARGV[7])
local n, unmarked, awaited = #KEYS / 2, 'ew-' .. token, 'eww' .. token
local leases, olds = call('MGET', unpack(KEYS, n + 1)), headers(n)
local result, ended, writes, lives = {}, {}, {}, {}
local now, packedNow

-- Returns what readers that have the old envelope must be told.
local function kindOf(key, old, new, flags)
  local oldFlags = #old == HEADER_SIZE and byte(old, FLAGS)
  if not oldFlags or has(oldFlags, VOID) or has(flags, VOID) or has(oldFlags, ABSENT) ~= has(flags, ABSENT) then return REMOVED end
  local same = sub(old, CHECKSUM) == sub(new, CHECKSUM, HEADER_SIZE) and call('GETRANGE', key, AFTER_HEADER, '-1') == sub(new, HEADER_SIZE + 1)
  return same and EXTENDED or SUPERSEDED
end

-- Reports whether the new header can replace the old one as it is, which is the usual case.
local function follows(old, new)
  return #old == HEADER_SIZE and byte(old, COPIES) == 0 and sub(old, USED, USED + 7) == sub(new, USED, USED + 7)
    and read8(new, VERSION) > read8(old, VERSION)
end

-- Returns the start of the new header, with a new version and with what it inherits from the old
-- one: only reads extend retention, and only traffic ends detected copies.
local function amend(old, new, flags)
  if not now then
    now = clock()
    packedNow = pack8(now)
  end
  local copies, used = byte(new, COPIES), packedNow
  if #old == HEADER_SIZE then
    if read8(old, USED) < now then used = sub(old, USED, USED + 7) end
    local oldFlags, oldCopies = byte(old, FLAGS, COPIES)
    if copies == 0 and not has(oldFlags, PINNED) then copies = oldCopies % 128 end
  end
  return MAGIC .. char(flags, copies) .. UINT64 .. successor(old, now, packedNow) .. sub(new, LOADED - 1, USED - 1) .. used
end

local count = 0
for i = 1, n do
  local key, old, lease, new = KEYS[i], olds[i], leases[i], ARGV[7 + i]
  local plain = lease == unmarked or lease == awaited
  local ours = plain or holder(lease) == token
  if ours then ended[#ended + 1] = KEYS[n + i] end
  if ours and old then
    writes[count + 1], writes[count + 2], count = key, new, count + 2
    local flags, head, stored = byte(new, FLAGS), MAGIC, new
    local absent = has(flags, ABSENT)
    lives[i] = absent and absentLife
    if not plain then
      local void = absent or sub(lease, 3, 3) == 'i'
      flags, lives[i] = flags + (void and VOID or MARKED), void and voidLife
    end
    if not (plain and (old == '' or follows(old, new))) then
      head = amend(old, new, flags)
      if sub(lease, 3, 3) == 'c' then head = head .. sub(new, TOOK - 1, TOOK - 1) .. char(byte(new, TOOK) + CHANGED + SINCE_LOAD) end
      stored = head .. sub(new, #head + 1, HEADER_SIZE)
    end
    if #new <= maxCarried then announce(RELEASED, key, NO_VERSION, '\0' .. stored .. sub(new, #stored + 1)) end
    -- A first load outdates nothing, so only those who wait need to hear of it.
    if old ~= '' or lease ~= unmarked or announceAll then
      local kind = kindOf(key, old, new, flags)
      announce(kind, key, sub(stored, VERSION, VERSION + 7), kind == EXTENDED and '\0' .. sub(old, LOADED, LOADED + 7) .. sub(stored, 1, HEADER_SIZE) or '')
    end
    result[i] = head
  else
    result[i] = ''
    -- A lease also looks lost to a call that the client has sent twice.
    if old and #old == HEADER_SIZE then
      local flags = byte(old, FLAGS)
      announce((has(flags, VOID) or has(flags, ABSENT)) and REMOVED or SUPERSEDED, key, sub(old, VERSION, VERSION + 7), '')
    end
  end
end

-- Patching the header afterwards is quicker than building each whole envelope here.
if count > 0 then call('MSET', unpack(writes)) end
for i = 1, n do
  if #result[i] > #MAGIC then call('SETRANGE', KEYS[i], '0', result[i]) end
  if lives[i] then call('PEXPIRE', KEYS[i], lives[i]) end
end
if #ended > 0 then call('DEL', unpack(ended)) end
return withAnnouncement(result, n)
