-- Takes the lease of each key that is missing, or still holds the load that the caller last saw.
-- KEYS: envelope, lease.
-- ARGV: token ('' to take nothing), the lease's life in ms, the generation as 8 hex digits; each
--   item's: since (8 bytes) and the Loaded time last seen, or '' to take the lease whatever is there.
-- Result: status, the time (8 bytes), then the header, or after 'f' the failure.
--   w won, h held by another, n free, c changed, f a load failed, x envelope not ours, y lease not ours
local token, life, generation = ARGV[1], ARGV[2], ARGV[3]
local n, now, mine = #KEYS / 2, pack8(clock()), 'ew-' .. ARGV[1]

local function acquire(head, leaseKey, arg)
  if not head then return 'x', '' end
  if head ~= '' and arg ~= '' and sub(head, LOADED, LOADED + 7) ~= sub(arg, 9) then return 'c', head end
  if token ~= '' and call('SET', leaseKey, mine, 'NX', 'PX', life) then return 'w', head end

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
      local since = arg == '' and 0 or read8(arg, 1)
      if since > 0 and read8(lease, 4) >= since then return 'f', sub(lease, 12) end
    elseif sub(lease, 13, 20) == generation then
      return 'f', sub(lease, 12, 12) .. sub(lease, 21)
    end
  end
  if token == '' then return 'n', head end
  call('SET', leaseKey, mine, 'PX', life)
  return 'w', head
end

local result = headers(n)
for i = 1, n do
  local status, data = acquire(result[i], KEYS[n + i], ARGV[3 + i])
  result[i] = status .. now .. data
end
return result
