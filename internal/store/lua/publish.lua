-- Stores each envelope whose lease the token still holds, ends that lease, and announces it.
-- KEYS: envelope, lease.
-- ARGV: those of announce.lua, token, the life of an absent marker and of a void load in ms, '1' to
--   announce even a first load that nobody is known to wait for; each item's: the envelope, whose
--   Loaded is when its lease was taken.
-- Result: the header up to the generation as stored, which is all that differs; '' if the lease was lost.
local token, absentLife, voidLife, announceAll = ARGV[3], ARGV[4], ARGV[5], ARGV[6] == '1'
local n, now = #KEYS / 2, clock()
local packedNow, unmarked = pack8(now), 'ew-' .. token
local leases, olds = call('MGET', unpack(KEYS, n + 1)), headers(n)
local result, ended, writes, lives = {}, {}, {}, {}
local loaded, begun, took = UINT64 .. packedNow .. UINT64

local function sameBytes(key, old, new)
  return sub(old, CHECKSUM) == sub(new, CHECKSUM, HEADER_SIZE) and call('GETRANGE', key, HEADER_SIZE, '-1') == sub(new, HEADER_SIZE + 1)
end

for i = 1, n do
  local key, old, lease, new = KEYS[i], olds[i], leases[i], ARGV[6 + i]
  local ours = lease == unmarked or holder(lease) == token
  if ours then ended[#ended + 1] = KEYS[n + i] end
  result[i] = ''
  if ours and old then
    local flags, copies = byte(new, FLAGS, COPIES)
    local absent, void = has(flags, ABSENT), false
    if lease ~= unmarked and sub(lease, 3, 3) ~= 'w' then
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
    if sub(new, LOADED, LOADED + 7) ~= begun then
      begun = sub(new, LOADED, LOADED + 7)
      took = UINT32 .. pack4(math.max(0, now - read8(begun, 1)))
    end

    local version = successor(old, now, packedNow)
    local head = MAGIC .. char(flags, copies) .. UINT64 .. version .. loaded .. used .. took
    local count = #writes
    result[i], writes[count + 1], writes[count + 2] = head, key, new
    -- A first load outdates nothing that another process holds, so only those who wait need to hear of it.
    if kind == EXTENDED then
      announce(kind, key, version, '\0' .. sub(old, LOADED, LOADED + 7) .. head .. sub(new, #head + 1, HEADER_SIZE))
    elseif announceAll or old ~= '' or lease ~= unmarked then
      announce(kind, key, version, '')
    end
  elseif old and #old == HEADER_SIZE then
    -- A lease also looks lost to a call that the client has sent twice.
    announce(REMOVED, key, sub(old, VERSION, VERSION + 7), '')
  end
end

-- Patching the header afterwards is quicker than building each whole envelope here.
if #writes > 0 then call('MSET', unpack(writes)) end
for i = 1, n do
  if result[i] ~= '' then call('SETRANGE', KEYS[i], '0', result[i]) end
  if lives[i] then call('PEXPIRE', KEYS[i], lives[i]) end
end
if #ended > 0 then call('DEL', unpack(ended)) end
return withAnnouncement(result, n)
