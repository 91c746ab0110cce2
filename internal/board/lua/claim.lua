-- Takes the turn to move a board's members, and says what else a commit to them calls for.
-- ARGV: token, the layout, the life of a turn in ms.
-- Result: two bytes. The first is 't' if the board or its successor has the layout, and the turn is
--   taken. The second is a Remedy; see move.go.
tidy()
local layout, live, successor = ARGV[4], layoutOf(ORDER, ROWS), layoutOf(NEXT_ORDER, NEXT_ROWS)
local remedy, followed = '-', live == layout or successor == layout
if (live ~= layout and (live or call('EXISTS', ENVELOPE) == 1)) or (successor and successor ~= layout) then
  remedy = successor == layout and 'v' or 'm'
elseif sub(call('GET', LEASE) or '', 1, 3) == 'ew!' then
  remedy = 'r'
end
if followed then call('SET', TURN, ARGV[3], 'PX', ARGV[5]) end
return { (followed and 't' or '-') .. remedy }
