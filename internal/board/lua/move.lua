-- Gives members their new rows, in a board and in its successor.
-- ARGV: token, the layout, the most members of a board; n members, then their values, or '' to remove one.
-- Result: ''; 'lost' if the token no longer has the turn; or 'full' if the board has too many members.
local layout, FIRST = ARGV[4], 6
local n = (#ARGV - FIRST + 1) / 2
local last = FIRST + n - 1
if call('GET', TURN) ~= ARGV[3] then return LOST end

local function callWith(command, key, args)
  if #args > 0 then call(command, key, unpack(args)) end
end

-- Reports whether anything has changed.
local function move(order, rows)
  local set, unset, added, removed = {}, {}, {}, {}
  for i, old in ipairs(call('HMGET', rows, unpack(ARGV, FIRST, last))) do
    local member, value = ARGV[FIRST + i - 1], ARGV[last + i]
    if value == '' and old then
      unset[#unset + 1], removed[#removed + 1] = member, entryOf(member, old)
    elseif value ~= '' and value ~= old then
      set[#set + 1], set[#set + 2] = member, value
      if not old or sortKey(old) ~= sortKey(value) then
        added[#added + 1], added[#added + 2] = '0', entryOf(member, value)
        if old then removed[#removed + 1] = entryOf(member, old) end
      end
    end
  end
  callWith('HSET', rows, set)
  callWith('ZADD', order, added)
  callWith('HDEL', rows, unset)
  callWith('ZREM', order, removed)
  return #set + #unset > 0
end

if call('HGET', NEXT_ROWS, '') == layout then
  local moved = {}
  for i = FIRST, last do moved[#moved + 1], moved[#moved + 2] = ARGV[i], '' end
  callWith('HSET', BUILD, moved)
  move(NEXT_ORDER, NEXT_ROWS)
end
if call('ZCARD', ORDER) > tonumber(ARGV[5]) then return { 'full' } end
if call('HGET', ROWS, '') == layout and move(ORDER, ROWS) then announceChange() end
return withAnnouncement({ '' }, 1)
