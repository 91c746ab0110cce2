-- Admits one query within the fleet's limits, or renews its place.
-- KEYS: guard, a hash whose values start with the time at which they expire (8 bytes):
--   'q' .. token      a running query; its value goes on with the dataset
--   'c' .. token      its class, unless that is urgent
--   class .. dataset  a query of that class waits for one of the dataset's places
--   class             a query of that class waits for one of the fleet's places
--   'rate'            when the rate limit has room for a whole burst again
-- ARGV: token, dataset, class, the place's life in ms, the fleet's and the dataset's most queries at
--   once, and the most queries a second or '0'.
-- Result: '1' if admitted, else ''.
local guard, token, dataset, class = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local most, mostOwn, rate = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local NESTED, URGENT, BULK, SLOW, BACKGROUND = 'n', 'u', 'w', 's', 'b'
local now = clock()

local live, fields = {}, call('HGETALL', guard)
for i = 1, #fields, 2 do
  local expiry = read8(fields[i + 1], 1)
  -- An expiry far ahead comes from before a failover to a slower clock.
  if expiry < now or expiry > now + 10000000 then
    call('HDEL', guard, fields[i])
  else
    live[fields[i]] = fields[i + 1]
  end
end

local running, own, ownUrgent, ownSlow = 0, 0, 0, 0
for field, value in pairs(live) do
  local held = byte(field) == 113 and sub(live['c' .. sub(field, 2)] or '........u', 9) -- 113 is 'q'
  if held and held ~= NESTED then
    running = running + 1
    if sub(value, 9) == dataset then
      own = own + 1
      if held == URGENT then ownUrgent = ownUrgent + 1 end
      if held == SLOW then ownSlow = ownSlow + 1 end
    end
  end
end

local function waiting(other)
  return live[other] or live[other .. dataset]
end

local function refuse(whose)
  if class == URGENT or class == BULK then call('HSET', guard, class .. whose, pack8(now + 150000)) end
  return { '' }
end

local held = live['q' .. token]
if not held and class ~= NESTED then
  local slowAreFull = class == SLOW and ownSlow >= math.max(1, floor(mostOwn / 2))
  if class ~= URGENT and waiting(URGENT) or class == BACKGROUND and waiting(BULK) or slowAreFull then return { '' } end
  -- A quarter of a dataset's places is kept for urgent queries.
  if own >= mostOwn or (class ~= URGENT and own - ownUrgent >= mostOwn - floor(mostOwn / 4)) then return refuse(dataset) end
  -- A quarter of the fleet's places is kept for datasets that have none, so slow ones cannot take all.
  if (class == URGENT and ownUrgent or own) > 0 and mostOwn < most and running >= most - floor(most / 4) then return refuse(dataset) end
  if running >= most then return refuse('') end
end

if rate > 0 and not held then
  -- A burst and the steady flow after it together stay within the rate in any second.
  local burst = math.max(1, floor(rate / 10))
  local gap = math.ceil(1000000 / (rate - burst + 1))
  local free = live['rate'] and read8(live['rate'], 1) or now
  if free - now > (burst - 1) * gap then return refuse('') end
  call('HSET', guard, 'rate', pack8(free + gap))
end

if not held and waiting(class) then call('HDEL', guard, class, class .. dataset) end
local expiry = pack8(now + ARGV[4] * 1000)
if class == URGENT then
  call('HSET', guard, 'q' .. token, expiry .. dataset)
else
  call('HSET', guard, 'q' .. token, expiry .. dataset, 'c' .. token, expiry .. class)
end
return { '1' }
