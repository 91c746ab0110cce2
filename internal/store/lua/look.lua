-- Reads each key, and acts on those that are missing or still hold the load that the caller last
-- saw, unless somebody is loading them. It takes their leases, or else asks a refresher for them.
-- KEYS: envelope, lease.
-- ARGV: token ('' to take nothing), the lease's life in ms, the generation as 8 hex digits, the last
--   offset to read, the channel on which to ask ('' to ask nobody), the start of that request, the
--   length of what comes before an id in a key; each item's: '-', '+' to act, or '!' to act and
--   ask for a load even of a fresh value; since (8 bytes), and
--   the Loaded time last seen (8 bytes) unless any will do.
-- Result: status, the time (8 bytes), then the envelope's start, or after 'f' the failure.
--   w won, h held by another, n free, c changed, f a load failed, x envelope not ours, y lease not ours
local token, life, generation, channel = ARGV[1], ARGV[2], ARGV[3], ARGV[5]
local n, now, mine, request = #KEYS / 2, pack8(clock()), 'ew-' .. ARGV[1], { ARGV[6] }

local function look(key, head, leaseKey, arg)
  if not head then return 'x', '' end
  if head ~= '' and #arg > 9 and sub(head, LOADED, LOADED + 7) ~= sub(arg, 10) then return 'c', head end
  local act = byte(arg) ~= 45 -- '-'
  local take = act and token ~= ''
  if take and call('SET', leaseKey, mine, 'NX', 'PX', life) then return 'w', head end

  local lease = try('GET', leaseKey)
  if lease then
    if type(lease) ~= 'string' or sub(lease, 1, 2) ~= 'ew' then return 'y', '' end
    local owner = holder(lease)
    if owner == token then return 'w', head end
    if owner then
      if sub(lease, 3, 3) == '-' then try('SETRANGE', leaseKey, '2', 'w') end
      return 'h', head
    end
    -- A passing failure answers only those who were waiting when it happened. A lasting one
    -- answers everybody, until the generation changes.
    if sub(lease, 12, 12) == 'p' then
      local since = read8(arg, 2)
      if since > 0 and read8(lease, 4) >= since then return 'f', sub(lease, 12) end
    elseif sub(lease, 13, 20) == generation then
      return 'f', sub(lease, 12, 12) .. sub(lease, 21)
    end
  end
  if take then
    call('SET', leaseKey, mine, 'PX', life)
    return 'w', head
  end
  if act and channel ~= '' then request[#request + 1] = (byte(arg) == 33 and '::' or '') .. sub(key, ARGV[7] + 1) end
  return 'n', head
end

local result = headers(n, ARGV[4])
for i = 1, n do
  local status, data = look(KEYS[i], result[i], KEYS[n + i], ARGV[7 + i])
  result[i] = status .. now .. data
end
if #request > 1 then call('PUBLISH', channel, table.concat(request, '\0')) end
return result
