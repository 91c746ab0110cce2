-- Goes before poll.lua, and decides which of a dataset's definitions is current.
--
-- A definition that has not been seen takes over at once. An earlier one takes over only when no live
-- refresher has the current one, so an old process that restarts changes nothing, and a rollback
-- works. Readers with a loader count only where there is no refresher.
local MAX_DEFINITIONS, LIFE = 16, ARGV[4] * 1000

-- Returns the list of definitions that have been seen, with this one. The newest come first.
local function withDefinition(list, definition)
  if string.find(list, definition, 1, true) then return list end
  local kept = { definition }
  for earlier in string.gmatch(list, '%S+') do
    if #kept < MAX_DEFINITIONS then kept[#kept + 1] = earlier end
  end
  return table.concat(kept, ' ')
end

local function invalidate(key, state, now)
  update(key, state, { invalidated = decimal(now) })
  advance(key, state, leap, 0)
end

-- Reports whether the role loads from the same database as the others. Once those have gone,
-- another database may follow, and no value from before is served.
local function settleOrigin(key, state, role, othersLive, now)
  if not role.origin or role.origin == state.origin then return true end
  if state.origin then
    if othersLive then return false end
    invalidate(key, state, now)
  end
  update(key, state, { origin = role.origin })
  return true
end

local function takesOver(state, role, live, now)
  if not role.refresher and #live > 0 then return false end
  if not state.definition or not string.find(state.definitions or '', role.definition, 1, true) then return true end
  -- After a flush, those who have the current definition need time to say so again.
  if math.abs(now - (state.restored or 0)) < LIFE / 2 then return false end
  if not role.refresher then return math.abs(now - (state.held or 0)) > LIFE end
  for _, name in ipairs(live) do
    if state['refresher:' .. name] == state.definition then return false end
  end
  return true
end

-- Reports whether the role's loads may be stored. live has the names of the live refreshers.
local function settleDefinition(key, state, role, live, now)
  if not state.definition and role.lastDefinition then
    update(key, state, { definition = role.lastDefinition, definitions = role.lastDefinitions, restored = decimal(now) })
  end
  local current = state.definition
  if not role.refresher and role.definition == 'none' and sub(current or '', 1, 1) == 'q' then return true end

  if current ~= role.definition then
    if not takesOver(state, role, live, now) then return false end
    update(key, state, { definition = role.definition, definitions = withDefinition(state.definitions or '', role.definition) })
    if current then
      -- Under another key, an id stands for another row.
      if (state.parts or role.parts) ~= role.parts then invalidate(key, state, now) else markStale(key, state, now, 1) end
      state.marked_for = 'new query'
      announce(key, 's')
    end
  end
  if role.refresher or #live == 0 then update(key, state, { parts = role.parts }) end
  if not role.refresher and (current ~= role.definition or math.abs(now - (state.held or 0)) > LIFE / 4) then
    update(key, state, { held = decimal(now) })
  end
  return true
end
