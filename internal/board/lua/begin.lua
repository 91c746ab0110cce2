-- Starts a board's successor. From now on, commits move members there too.
-- ARGV: the build's name, the layout. Result: '', or 'lost' if the build no longer has the lease.
local name = ARGV[3]
if not isLeased(name) then return LOST end
if sub(call('HGET', BUILD, '') or '', 1, #name) ~= name then
  call('HSET', BUILD, '', '') -- A full Redis refuses this, but would let the script write after an UNLINK.
  dropSuccessor()
  call('DEL', TURN)
  call('HSET', BUILD, '', name .. '0')
  call('HSET', NEXT_ROWS, '', ARGV[4])
end
return { '' }
