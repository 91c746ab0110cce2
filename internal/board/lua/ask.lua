-- Answers questions about boards, all as of one moment.
-- KEYS: for each board, its envelope, sorted set and hash.
-- ARGV: the most bytes of values to read. Then for each board: how many members and how many runs are asked for; the members; and for each run
--   a member or '', and its first and last place. Places count from that member's, or else from 0.
-- Result: for each board: its envelope's header, its layout or '' if it is missing, and its size. Unless it
--   is missing or empty, there follow each member's value or '', and how many members rank before it. Then
--   for each run: how many values it has, its first place, how many members rank before that, and the values.
--   The whole result is empty if the values take too many bytes.
local result, count, at, room = {}, 0, 2, tonumber(ARGV[1])

-- Returns the values of some members in a list. It reads a few at a time, and stops when there is no more room.
local function valuesOf(rows, members, first, last)
  local values, n = {}, 0
  for from = first, last, 50 do
    if room < 0 then break end
    local some = call('HMGET', rows, unpack(members, from, math.min(from + 49, last)))
    for i = 1, #some do
      local value = some[i]
      values[n + i], room = value, room - (value and #value or 0)
    end
    n = n + #some
  end
  return values
end

-- Redis keeps a small hash as a list, which it would search once for each member. One scan returns all of such a hash.
local function valuesOfMany(rows, members, size)
  local scan = #members >= 16 and size <= 512 and call('HSCAN', rows, '0', 'COUNT', '1')
  if not scan or scan[1] ~= '0' then return valuesOf(rows, members, 1, #members) end
  local fields, all, values = scan[2], {}, {}
  for i = 1, #fields, 2 do all[fields[i]] = fields[i + 1] end
  for i, member in ipairs(members) do values[i], room = all[member], room - #all[member] end
  return values
end

local function countBefore(order, value)
  return call('ZLEXCOUNT', order, '-', '(' .. sortKey(value))
end

local function answerMembers(order, rows, first, last)
  for _, value in ipairs(valuesOf(rows, ARGV, first, last)) do
    result[count + 1], result[count + 2], count = value or '', value and countBefore(order, value) or 0, count + 2
  end
end

local function answerRun(order, rows, size, member, first, last)
  if room < 0 then return end
  local value, values = member ~= '' and call('HGET', rows, member), {}
  if value then
    local place = call('ZRANK', order, entryOf(member, value))
    first, last = math.max(place + first, 0), place + last
  end
  if (value or member == '') and first <= last then values = call('ZRANGE', order, first, last) end
  for i, entry in ipairs(values) do values[i] = memberOf(entry) end
  values = valuesOfMany(rows, values, size)
  result[count + 1], result[count + 2], result[count + 3] = #values, first, values[1] and countBefore(order, values[1]) or 0
  for i, found in ipairs(values) do result[count + 3 + i] = found end
  count = count + 3 + #values
end

for k = 1, #KEYS, 3 do
  local order, rows, head = KEYS[k + 1], KEYS[k + 2], try('GETRANGE', KEYS[k], '0', HEADER_END)
  local layout, size = layoutOf(order, rows)
  result[count + 1], result[count + 2], result[count + 3], count = type(head) == 'string' and head or '', layout or '', size, count + 3
  local runsAt = at + 2 + ARGV[at]
  local nextAt = runsAt + 3 * ARGV[at + 1]
  if layout and size > 0 then
    answerMembers(order, rows, at + 2, runsAt - 1)
    for i = runsAt, nextAt - 1, 3 do answerRun(order, rows, size, ARGV[i], tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2])) end
  end
  if room < 0 then return {} end
  at = nextAt
end
return result
