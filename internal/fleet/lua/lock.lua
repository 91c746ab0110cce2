-- Takes, renews or frees a lock.
-- KEYS: lock. ARGV: token, its life in ms ('0' frees it). Result: '1' if the token held or took it, else ''.
local owner = call('GET', KEYS[1])
evenIfFull('GETEX', KEYS[1])
if owner and owner ~= ARGV[1] then return { '' } end
if ARGV[2] == '0' then
  call('DEL', KEYS[1])
else
  call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return { '1' }
