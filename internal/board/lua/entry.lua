-- Goes before every script on boards. docs/redis.md describes their keys.
--
-- A board is a hash and a sorted set. The hash gives each member its value: the length of its sort key
-- (2 bytes), that key, and its row. The field '' holds the board's layout. The set has an entry for each
-- member, and all score 0, so Redis orders them by their bytes.
local EMPTY = '0' -- the layout of a board that has just been built without a row

local function sortKey(value)
  local high, low = byte(value, 1, 2)
  return sub(value, 3, 2 + high * 256 + low)
end

local function entryOf(member, value)
  return sortKey(value) .. member .. char(floor(#member / 256), #member % 256)
end

local function memberOf(entry)
  local high, low = byte(entry, -2, -1)
  return sub(entry, -2 - high * 256 - low, -3)
end

-- Returns a board's layout and size. The layout is false if Redis lacks either half of it.
local function layoutOf(order, rows)
  local size = call('ZCARD', order)
  return call('HLEN', rows) == size + 1 and call('HGET', rows, ''), size
end
