-- Reads each dataset's state, and records what this process does for it.
-- KEYS: state, refreshers (scored by when each counts as dead).
-- ARGV: a random number, the digest of the masters' history or '', this process's name, the life of a registration
--   in ms, '1' on a cluster, the list of masters from history.go; each item's: '', or the lines that parseRole reads.
-- Result: lines: the time, how many refreshers have died without leaving, the live ones and their
--   scores with spaces between them, then the state's fields and values. If this call has marked the
--   dataset for a reason of its own, that is among them as 'marked_for'.
local history, name, masters, now = ARGV[2], ARGV[3], ARGV[6], clock()
local n, result = #KEYS / 2, {}

local function parseRole(argument)
  if argument == '' then return nil end
  local lines = {}
  for line in string.gmatch(argument, '[^\n]+') do lines[#lines + 1] = line ~= '-' and line end
  local fields = { retain = lines[7] }
  for j = 8, #lines, 2 do fields[lines[j]] = lines[j + 1] end
  return {
    refresher = lines[1] == 'refresher', definition = lines[2], origin = lines[3],
    lastDefinition = lines[4], lastDefinitions = lines[5] or '', parts = lines[6], fields = fields,
  }
end

-- Returns the names of the live refreshers, their scores by name, and the names of the dead.
local function readRefreshers(key)
  local live, scores, dead, members = {}, {}, {}, call('ZRANGE', key, '0', '-1', 'WITHSCORES')
  for i = 1, #members, 2 do
    if tonumber(members[i + 1]) >= now then
      live[#live + 1], scores[members[i]] = members[i], decimal(tonumber(members[i + 1]))
    else
      dead[#dead + 1] = members[i]
    end
  end
  return live, scores, dead
end

-- Lists this refresher with its definition, and returns how many dead ones it removed.
local function register(key, refreshersKey, state, role, live, scores, dead)
  local removed = 0
  if not scores[name] then live[#live + 1] = name end
  scores[name] = decimal(now + LIFE)
  call('ZADD', refreshersKey, scores[name], name)
  update(key, state, { ['refresher:' .. name] = role.definition })
  for _, other in ipairs(dead) do
    if other ~= name then removed = removed + call('ZREM', refreshersKey, other) end
  end
  for field in pairs(state) do
    if sub(field, 1, 10) == 'refresher:' and not scores[sub(field, 11)] then
      state[field] = nil
      call('HDEL', key, field)
    end
  end
  return removed
end

-- Reports whether the masters are those of an earlier list, and none may have lost a write since; see redisconn's history.lua.
local function lostNothingSince(earlier)
  for id, tenure, promoted in string.gmatch(masters, '(%x+):(%x+)(!?)') do
    local kept = string.find(earlier, id .. ':', 1, true) or (promoted == '' and string.find(earlier, ':' .. tenure, 1, true))
    if not kept then return false end
  end
  return select(2, string.gsub(earlier, ' ', ' ')) == select(2, string.gsub(masters, ' ', ' '))
end

evenIfFull('HDEL', KEYS[1], '')
for i = 1, n do
  local key, role, removed = KEYS[i], parseRole(ARGV[6 + i]), 0
  local state = readState(key)
  local live, scores, dead = readRefreshers(KEYS[n + i])

  if role and settleOrigin(key, state, role, #live > (scores[name] and 1 or 0), now) then
    if role.refresher then removed = register(key, KEYS[n + i], state, role, live, scores, dead) end
    if settleDefinition(key, state, role, live, now) and (role.refresher or #live == 0) then
      if math.abs(now - (state.served or 0)) > role.fields.retain / 4 then role.fields.served = decimal(now) end
      -- A feed that is just starting has as long to report as one that has just reported.
      if (role.fields.max_lag or '0') ~= '0' and (state.max_lag or '0') == '0' then role.fields.followed = decimal(now) end
      update(key, state, role.fields)
    end
  end

  -- A failover or a restore may have lost invalidations, so nothing from before it counts as fresh.
  -- Other processes go on sending the old history for a moment, which must not count as another
  -- failover.
  if history ~= '' and state.history ~= history and state.old_history ~= history then
    -- On a cluster the index may have lost keys that another master still has, and no commit would find those.
    local unindexed = ARGV[5] == '1' and (state.index or '') ~= ''
    if state.history and not lostNothingSince(state.masters or '') then
      markStale(key, state, now, leap, unindexed and now or nil)
      state.marked_for = 'failover'
    end
    update(key, state, { history = history, old_history = state.history, masters = masters })
  elseif history == state.history and not state.masters then
    update(key, state, { masters = masters })
  end
  state.masters = nil -- Only this script reads it.
  if state.mark_pending == '1' and markDelay(state, now) == 0 then markStale(key, state, now, 0) end

  for j, other in ipairs(live) do live[j] = other .. ' ' .. scores[other] end
  local lines = { decimal(now), decimal(removed), table.concat(live, ' ') }
  for field, value in pairs(state) do lines[#lines + 1] = field .. '\n' .. value end
  result[i] = table.concat(lines, '\n')
end
return result
