-- Goes before the scripts that change a dataset's generation; see envelope.Generation.
-- ARGV[1] is a random number from 1 to 2^32 - 1.
local MARK_INTERVAL = 1000000

-- A random step, far larger than those of marks. It keeps a generation from being used twice, even if
-- a failover has lost the last few.
local leap = 65536 + ARGV[1] % 65536

-- Reads the hash at key into a table, and gives it a generation if it has none.
local function readState(key)
  local state, fields = {}, call('HGETALL', key)
  for i = 1, #fields, 2 do state[fields[i]] = fields[i + 1] end
  if not state.generation then
    state.generation = ARGV[1]
    call('HSET', key, 'generation', ARGV[1])
  end
  return state
end

-- Sets those of the given fields that differ.
local function update(key, state, fields)
  for field, value in pairs(fields) do
    if state[field] ~= value then
      state[field] = value
      call('HSET', key, field, value)
    end
  end
end

-- Moves the generation on by step, keeps that many before it as stale, and announces it. It returns
-- Redis's error if that is refused. Zero is skipped, since it stands for an unknown generation.
local function advance(key, state, step, stale)
  local generation = (state.generation + step) % 4294967296
  if generation == 0 then generation, stale = 1, stale > 0 and stale + 1 or 0 end
  stale = math.min(stale, 1073741824)
  update(key, state, { generation = decimal(generation), stale = decimal(stale), mark_pending = '' })
  local channel = sub(key, 1, -1 - #'state') .. 'changes'
  local sent = try('PUBLISH', channel, 'g' .. pack4(generation) .. pack4(stale))
  return type(sent) == 'table' and sent or nil
end

local function markStale(key, state, now, step)
  update(key, state, { marked = decimal(now) })
  return advance(key, state, step, (state.stale or 0) + step)
end

-- Returns how long a mark must still wait for the one before it, in microseconds.
local function markDelay(state, now)
  local since = now - (state.marked or 0)
  return since >= 0 and math.max(MARK_INTERVAL - since, 0) or 0
end
