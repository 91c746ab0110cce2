-- Stores each envelope whose lease the token still holds, ends that lease, and announces it.
-- KEYS: envelope, lease.
-- ARGV: those of announce.lua, token, the life of an absent marker and of a void load in ms, '1' to
--   announce even a first load that nobody is known to wait for; each item's: the envelope.
-- Result: the start of the envelope as it was stored, up to where it stops differing from the one
--   given; '' if the lease was lost.
local token, absentLife, voidLife, announceAll = ARGV[3], ARGV[4], ARGV[5], ARGV[6] == '1'
local n, unmarked, awaited = #KEYS / 2, 'ew-' .. token, 'eww' .. token
local leases, olds = call('MGET', unpack(KEYS, n + 1)), headers(n)
local result, ended, writes, lives = {}, {}, {}, {}
local now, packedNow

local function sameBytes(key, old, new)
  return sub(old, CHECKSUM) == sub(new, CHECKSUM, HEADER_SIZE) and call('GETRANGE', key, HEADER_SIZE, '-1') == sub(new, HEADER_SIZE + 1)
end

-- Stores a load that replaces an envelope, or whose lease was marked, and returns the start of its header.
local function replace(i, key, old, lease, new)
  if not now then
    now = clock()
    packedNow = pack8(now)
  end
  local flags, copies = byte(new, FLAGS, COPIES)
  local absent, void = has(flags, ABSENT), false
  if lease ~= unmarked and lease ~= awaited then
    void = absent or sub(lease, 3, 3) == 'i'
    flags = flags + (void and VOID or MARKED)
  end
  lives[i] = void and voidLife or absent and absentLife

  -- Only reads extend retention, and only traffic ends detected copies.
  local used, kind = packedNow, REMOVED
  if #old == HEADER_SIZE then
    if read8(old, USED) < now then used = sub(old, USED, USED + 7) end
    local oldFlags, oldCopies = byte(old, FLAGS, COPIES)
    if copies == 0 and not has(oldFlags, PINNED) then copies = oldCopies % 128 end
    if not void and not has(oldFlags, VOID) and absent == has(oldFlags, ABSENT) then
      kind = sameBytes(key, old, new) and EXTENDED or SUPERSEDED
    end
  end

  local version = successor(old, now, packedNow)
  local head = MAGIC .. char(flags, copies) .. UINT64 .. version .. sub(new, LOADED - 1, USED - 1) .. used
  announce(kind, key, version, kind == EXTENDED and '\0' .. sub(old, LOADED, LOADED + 7) .. head .. sub(new, #head + 1, HEADER_SIZE) or '')
  return head
end

for i = 1, n do
  local key, old, lease, new = KEYS[i], olds[i], leases[i], ARGV[6 + i]
  local plain = lease == unmarked or lease == awaited
  local ours = plain or holder(lease) == token
  if ours then ended[#ended + 1] = KEYS[n + i] end
  if ours and old then
    local count = #writes
    writes[count + 1], writes[count + 2] = key, new
    if plain and old == '' then
      -- A first load is stored as it is. It outdates nothing, so only those who wait need to hear of it.
      result[i], lives[i] = MAGIC, has(byte(new, FLAGS), ABSENT) and absentLife
      if announceAll or lease == awaited then announce(REMOVED, key, sub(new, VERSION, VERSION + 7), '') end
    else
      result[i] = replace(i, key, old, lease, new)
    end
  else
    result[i] = ''
    -- A lease also looks lost to a call that the client has sent twice.
    if old and #old == HEADER_SIZE then announce(REMOVED, key, sub(old, VERSION, VERSION + 7), '') end
  end
end

-- Patching the header afterwards is quicker than building each whole envelope here.
if #writes > 0 then call('MSET', unpack(writes)) end
for i = 1, n do
  if #result[i] > #MAGIC then call('SETRANGE', KEYS[i], '0', result[i]) end
  if lives[i] then call('PEXPIRE', KEYS[i], lives[i]) end
end
if #ended > 0 then call('DEL', unpack(ended)) end
return withAnnouncement(result, n)
