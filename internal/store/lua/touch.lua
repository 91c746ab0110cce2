-- Restarts each key's retention. The version stays, since the value does.
-- KEYS: envelope, lease. Result: none.
local now = pack8(clock())
evenIfFull('GETEX', KEYS[#KEYS / 2 + 1])
for i = 1, #KEYS / 2 do
  local key = KEYS[i]
  if #(header(key) or '') == 64 then call('SETRANGE', key, USED - 1, now) end
end
return {}
