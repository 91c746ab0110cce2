-- Reads each dataset's state, and records what this process does for it.
-- KEYS: state, refreshers (scored by when each counts as dead).
-- ARGV: a random number, the servers' history or '', this process's name, the life of a registration
--   in ms; each item's: '', or lines: 'refresher' or 'loader', the dataset's retain in
--   microseconds, then fields and values to set.
-- Result: lines: the time, how many refreshers have died without leaving, the live ones and their
--   scores with spaces between them, then the state's fields and values.
local history, name, now = ARGV[2], ARGV[3], clock()
local n, result = #KEYS / 2, {}

-- Returns the live refreshers, as a list and as a set of their fields in the state, and how many dead
-- ones it removed.
local function refreshers(key, register)
  if register then
    call('ZADD', key, decimal(now + ARGV[4] * 1000), name)
  end
  local live, listed, dead, members = {}, {}, 0, call('ZRANGE', key, '0', '-1', 'WITHSCORES')
  for i = 1, #members, 2 do
    if tonumber(members[i + 1]) >= now then
      live[#live + 1] = members[i] .. ' ' .. decimal(tonumber(members[i + 1]))
      listed['refresher:' .. members[i]] = true
    elseif register then
      dead = dead + call('ZREM', key, members[i])
    end
  end
  return live, listed, dead
end

evenIfFull('HDEL', KEYS[1], '')
for i = 1, n do
  local key, role = KEYS[i], {}
  for line in string.gmatch(ARGV[4 + i], '[^\n]+') do role[#role + 1] = line end
  local state = readState(key)
  local live, listed, dead = refreshers(KEYS[n + i], role[1] == 'refresher')

  if role[1] == 'refresher' then
    update(key, state, { ['refresher:' .. name] = 'none' })
    for field in pairs(state) do
      if sub(field, 1, 10) == 'refresher:' and not listed[field] then
        state[field] = nil
        call('HDEL', key, field)
      end
    end
    -- A refresher without its field is of a release whose loads leave the index incomplete.
    for field in pairs(listed) do
      if not state[field] and (state.index or '') ~= '' then
        update(key, state, { index = '' })
        markStale(key, state, now, 1)
      end
    end
  end

  if role[1] == 'refresher' or (role[1] and #live == 0) then
    local fields = { retain = role[2] }
    for j = 3, #role, 2 do fields[role[j]] = role[j + 1] end
    if math.abs(now - (state.served or 0)) > role[2] / 4 then fields.served = decimal(now) end
    update(key, state, fields)
  end

  -- A failover or a restore may have lost invalidations, so nothing from before it counts as fresh.
  if history ~= '' and state.history ~= history then
    if state.history then markStale(key, state, now, leap) end
    update(key, state, { history = history })
  end
  if state.mark_pending == '1' and markDelay(state, now) == 0 then markStale(key, state, now, 1) end

  local lines = { decimal(now), decimal(dead), table.concat(live, ' ') }
  for field, value in pairs(state) do lines[#lines + 1] = field .. '\n' .. value end
  result[i] = table.concat(lines, '\n')
end
return result
