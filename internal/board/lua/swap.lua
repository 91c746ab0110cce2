-- Puts a board's finished successor in its place.
-- ARGV: the build's name, how many pieces it has added, how long an empty board is noted in ms.
-- Result: '', 'empty' or 'lost'.
local layout, size = layoutOf(NEXT_ORDER, NEXT_ROWS)
if not layout or call('HGET', BUILD, '') ~= ARGV[3] .. ARGV[4] or not isLeased(ARGV[3]) then return LOST end
call('UNLINK', ORDER, ROWS, BUILD, TURN)
call('RENAME', NEXT_ROWS, ROWS)
if size > 0 then
  call('RENAME', NEXT_ORDER, ORDER)
else
  -- An empty board is only an absent marker. Until that is stored, this makes commits mark the lease.
  call('HSET', ROWS, '', EMPTY)
  call('PEXPIRE', ROWS, ARGV[5])
end
announceChange()
return withAnnouncement({ size > 0 and '' or 'empty' }, 1)
