-- Takes the lease of each key that is missing, or still holds the load that the caller last saw.
-- KEYS: envelope, lease.
-- ARGV: token ('' to take nothing), lease in ms; each item's: since (8 bytes) and the stamp last
--   seen, or '' to take the lease whatever the envelope.
-- Result: status, the time (8 bytes), then the header, or after 'f' the failure's kind and message.
--   w won, h held by another, n free, c changed, f a load failed, x envelope not ours, y lease not ours
local token, ms = ARGV[1], ARGV[2]
local n, now, mine = #KEYS / 2, pack8(clock()), 'ew-' .. ARGV[1]

local function acquire(key, leaseKey, arg)
  local head = header(key)
  if not head then return 'x', '' end
  if head ~= '' and arg ~= '' and sub(head, LOADED, LOADED + 7) ~= sub(arg, 9) then return 'c', head end
  if token ~= '' and call('SET', leaseKey, mine, 'NX', 'PX', ms) then return 'w', head end

  local lease = try('GET', leaseKey)
  if lease then
    if type(lease) ~= 'string' or sub(lease, 1, 2) ~= 'ew' then return 'y', '' end
    local owner = holder(lease)
    if owner then return owner == token and 'w' or 'h', head end
    -- A passing failure answers only those who were waiting when it happened.
    local since = arg == '' and 0 or read8(arg, 1)
    if sub(lease, 12, 12) ~= 'p' or (since > 0 and read8(lease, 4) >= since) then return 'f', sub(lease, 12) end
  end
  if token == '' then return 'n', head end
  call('SET', leaseKey, mine, 'PX', ms)
  return 'w', head
end

local result = {}
for i = 1, n do
  local status, data = acquire(KEYS[i], KEYS[n + i], ARGV[2 + i])
  result[i] = status .. now .. data
end
return result
