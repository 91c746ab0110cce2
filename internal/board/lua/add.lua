-- Adds one piece to a board's successor, but for the members that commits have moved there.
-- ARGV: the build's name, how many pieces came before, the bytes that this piece and that the whole
--   board so far take in Redis, the share of maxmemory to stay under; n members, then their values.
-- Result: ''; 'lost' if an earlier piece has gone; 'full'; or 'repeated' with a member after it.
local name, piece, FIRST = ARGV[3], tonumber(ARGV[4]), 8
local n, progress = (#ARGV - FIRST + 1) / 2, call('HGET', BUILD, '')
if progress == name .. (piece + 1) then return { '' } end
if progress ~= name .. piece then return LOST end

-- Under an allkeys policy, Redis is meant to be full. It must then hold the board and its successor.
local function wouldFill()
  local info = try('INFO', 'memory')
  local limit = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
  if limit == 0 then return false end
  if string.find(info, 'maxmemory_policy:allkeys', 1, true) then return 2 * ARGV[6] > limit * ARGV[7] end
  local used = string.match(info, 'used_memory:(%d+)') - (string.match(info, 'mem_not_counted_for_evict:(%d+)') or 0)
  return used + ARGV[5] > limit * ARGV[7]
end
if wouldFill() then return { 'full' } end

local last = FIRST + n - 1
local moved = call('HLEN', BUILD) > 1 and call('HMGET', BUILD, unpack(ARGV, FIRST, last)) or {}
local earlier, seen = call('HMGET', NEXT_ROWS, unpack(ARGV, FIRST, last)), {}
local fields, entries, count = {}, {}, 0
for i = 1, n do
  if not moved[i] then
    local member, value = ARGV[FIRST + i - 1], ARGV[last + i]
    if earlier[i] or seen[member] then return { 'repeated' .. member } end
    fields[count + 1], fields[count + 2], entries[count + 1], entries[count + 2] = member, value, '0', entryOf(member, value)
    seen[member], count = true, count + 2
  end
end
call('HSET', BUILD, '', name .. (piece + 1))
if count > 0 then
  call('HSET', NEXT_ROWS, unpack(fields))
  call('ZADD', NEXT_ORDER, unpack(entries))
end
return { '' }
