-- Takes the turn to move a board's members, and says what else a commit to them calls for.
-- ARGV: token, the layout, the life of a turn in ms.
-- Result: two bytes. The first is 't' if the board or its successor has the layout, and the turn is
--   taken. The second is a Remedy; see move.go.
tidy()
-- A local cache may still have pages of a board that has been evicted.
local cached = call('EXISTS', ENVELOPE) == 1
if not cached then announce(REMOVED, ENVELOPE, pack8(clock()), '') end
local layout, live, successor = ARGV[4], layoutOf(ORDER, ROWS), layoutOf(NEXT_ORDER, NEXT_ROWS)
local remedy, followed = '-', live == layout or successor == layout
if (live ~= layout and (live or cached)) or (successor and successor ~= layout) then
  remedy = successor == layout and 'v' or 'm'
end
if followed then call('SET', TURN, ARGV[3], 'PX', ARGV[5]) end
return withAnnouncement({ (followed and 't' or '-') .. remedy }, 1)
