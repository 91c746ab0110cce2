-- Creates each shard's successor, whole and empty.
-- KEYS: successor. ARGV: label, the header from the token on, the offset of the last byte. Result: none.
local id = replicationID()
if not id then return redis.error_reply('ERR the Bloom filter needs the INFO command, to notice failovers') end
local history = sub(id, 1, 20) .. tenure(id)
for _, key in ipairs(KEYS) do
  if call('EXISTS', key) == 1 then call('UNLINK', key) end
  call('SETRANGE', key, ARGV[3], '\0')
  call('SETRANGE', key, '0', ARGV[1] .. history .. ARGV[2])
end
return {}
