-- Restarts each key's retention. The version stays, since the value does.
-- KEYS: envelope. Result: none.
local now = pack8(clock())
for _, key in ipairs(KEYS) do
  if #(header(key) or '') == 64 then redis.call('SETRANGE', key, USED - 1, now) end
end
return {}
