-- Stores each envelope whose lease the token still holds, and ends that lease.
-- KEYS: envelope, lease.
-- ARGV: token, life of an absent marker in ms, life of a void load in ms; each item's: the
--   envelope, whose Loaded is when its lease was taken.
-- Result: the first 39 bytes as stored, which are all that differ; or, if the lease was lost,
--   the header that is there.
local n, now = #KEYS / 2, clock()
local packedNow, unmarked = pack8(now), 'ew-' .. ARGV[1]
local leases = call('MGET', unpack(KEYS, n + 1))
local result, ended = {}, {}
local begun, took
local loaded = '\207' .. packedNow .. '\207'

for i = 1, n do
  local old, lease, new = header(KEYS[i]), leases[i], ARGV[3 + i]
  local ours = lease == unmarked or holder(lease) == ARGV[1]
  if ours then ended[#ended + 1] = KEYS[n + i] end
  if ours and old then
    local flags, copies = byte(new, FLAGS, COPIES)
    local life = has(flags, ABSENT) and ARGV[2]
    if lease ~= unmarked then
      if life or sub(lease, 3, 3) == 'i' then
        flags, life = flags + VOID, ARGV[3]
      else
        flags = flags + MARKED
      end
    end

    -- Only reads extend retention, and only traffic ends detected copies.
    local used = packedNow
    if #old == 64 then
      if read8(old, USED) < now then used = sub(old, USED, USED + 7) end
      local oldFlags, oldCopies = byte(old, FLAGS, COPIES)
      if copies == 0 and not has(oldFlags, PINNED) then copies = oldCopies % 128 end
    end
    if sub(new, LOADED, LOADED + 7) ~= begun then
      begun = sub(new, LOADED, LOADED + 7)
      took = '\206' .. pack4(math.max(0, now - read8(begun, 1)))
    end

    local head = MAGIC .. char(flags, copies, 207) .. successor(old, now, packedNow) .. loaded .. used .. took
    -- Two commands are quicker than building the whole envelope here.
    if life then
      call('SET', KEYS[i], new, 'PX', life)
    else
      call('SET', KEYS[i], new)
    end
    call('SETRANGE', KEYS[i], '0', head)
    result[i] = head
  else
    result[i] = old and #old == 64 and old or ''
  end
end
if #ended > 0 then call('DEL', unpack(ended)) end
return result
