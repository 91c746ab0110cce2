-- Stores each envelope whose lease the token still holds, and ends that lease.
-- KEYS: envelope, lease.
-- ARGV: token, life of an absent marker in ms, life of a void load in ms; each item's: the
--   envelope, whose Loaded is when its lease was taken.
-- Result: 's' and the stored header, or 'l' (the lease was lost) and the header that is there.
local n, now = #KEYS / 2, clock()
local packedNow, unmarked = pack8(now), 'ew-' .. ARGV[1]
local leases = redis.call('MGET', unpack(KEYS, n + 1))
local result, ended = {}, {}
local begun, took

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
      if copies == 0 and not has(byte(old, FLAGS), PINNED) then copies = byte(old, COPIES) % 128 end
    end
    if sub(new, LOADED, LOADED + 7) ~= begun then
      begun = sub(new, LOADED, LOADED + 7)
      took = pack4(math.max(0, now - read8(begun, 1)))
    end

    local head = MAGIC .. char(flags, copies, 207) .. successor(old, now, packedNow) ..
      '\207' .. packedNow .. '\207' .. used .. '\206' .. took .. sub(new, 40, 64)
    if life then
      redis.call('SET', KEYS[i], head .. sub(new, 65), 'PX', life)
    else
      redis.call('SET', KEYS[i], head .. sub(new, 65))
    end
    result[i] = 's' .. head
  else
    result[i] = 'l' .. (old or '')
  end
end
if #ended > 0 then redis.call('DEL', unpack(ended)) end
return result
