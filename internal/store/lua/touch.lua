-- Restarts each key's retention. The version stays, since the value does.
-- KEYS: envelope, lease. Result: none.
local n, now = #KEYS / 2, pack8(clock())
evenIfFull('GETEX', KEYS[n + 1])
for i, head in ipairs(headers(n)) do
  if head and #head == HEADER_SIZE then call('SETRANGE', KEYS[i], USED - 1, now) end
end
return {}
