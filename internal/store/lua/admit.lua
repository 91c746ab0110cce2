-- Admits one query within the fleet's limits, or renews its place.
-- KEYS: guard, a hash of: 'q' .. token, the expiry and dataset of a running query; 'u' and
--   'u' .. dataset, until when an urgent query is waiting; 'rate', when the rate's debt is paid.
-- ARGV: token, dataset, '1' if urgent, the place's life in ms, the fleet's and the dataset's most
--   queries at once, the most queries a second.
-- Result: '1' if admitted, else ''.
local guard, place, dataset, urgent = KEYS[1], 'q' .. ARGV[1], ARGV[2], ARGV[3] == '1'
local most, mostOwn, rate = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local now = clock()

local running, own, live = 0, 0, {}
local fields = call('HGETALL', guard)
for i = 1, #fields, 2 do
  local field, value = fields[i], fields[i + 1]
  local expiry = read8(value, 1)
  -- An expiry far ahead comes from before a failover to a slower clock.
  if expiry < now or expiry > now + 10000000 then
    call('HDEL', guard, field)
  else
    live[field] = expiry
    if sub(field, 1, 1) == 'q' then
      running = running + 1
      if sub(value, 9) == dataset then own = own + 1 end
    end
  end
end

local function refuse(waitingFor)
  if urgent then call('HSET', guard, waitingFor, pack8(now + 150000)) end
  return { '' }
end

if not live[place] then
  if not urgent and (live['u'] or live['u' .. dataset]) then return { '' } end
  -- The last places are kept for datasets that have none, so slow ones cannot take all.
  if own >= mostOwn or (own > 0 and mostOwn < most and running >= most - floor(most / 4)) then
    return refuse('u' .. dataset)
  end
  -- A burst and the steady flow after it together stay within the rate in any second.
  local burst = math.max(1, floor(rate / 10))
  local gap = math.ceil(1000000 / (rate - burst + 1))
  local paid = live['rate'] or now
  if running >= most or paid - now > (burst - 1) * gap then return refuse('u') end
  call('HSET', guard, 'rate', pack8(paid + gap))
  if urgent then call('HDEL', guard, 'u', 'u' .. dataset) end
end
call('HSET', guard, place, pack8(now + ARGV[4] * 1000) .. dataset)
return { '1' }
