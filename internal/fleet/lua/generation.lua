-- Goes before the scripts that change a dataset's generation; see envelope.Generation.
-- ARGV[1] is a random number from 1 to 2^32 - 1.
local MARK_INTERVAL, MAX_CHANGES = 1000000, 16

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

-- The field 'changes' lists the last marks that commits have made. Each is the generation that it began,
-- a colon, the time at which earlier values were last known to be right, and a space. A time of zero
-- stands for the start of each value's load. The oldest entry gets it when it stands for dropped ones.
local function withChange(changes, generation, rightAt)
  local _, count = string.gsub(changes, ' ', ' ')
  if count >= MAX_CHANGES then changes = string.gsub(changes, '^%S+ (%d+):%d+', '%1:0') end
  return changes .. decimal(generation) .. ':' .. decimal(rightAt) .. ' '
end

-- Returns the earlier of rightAt and the time of a commit's pending mark, or nil if there is neither.
local function withPending(state, rightAt)
  local pending = state.mark_pending == '1' and tonumber(state.pending_right_at or '')
  return pending and math.min(pending, rightAt or pending) or rightAt
end

-- Moves the generation on by step, keeps that many before it as stale, and announces it. rightAt is nil
-- unless this is a commit's mark. It returns Redis's error if the announcement is refused. Zero is
-- skipped, since it stands for an unknown generation.
local function advance(key, state, step, stale, rightAt)
  local generation = (state.generation + step) % 4294967296
  if generation == 0 then generation, stale = 1, stale > 0 and stale + 1 or 0 end
  stale, rightAt = math.min(stale, 1073741824), stale > 0 and withPending(state, rightAt)
  local changes = stale > 0 and state.changes or ''
  if rightAt then changes = withChange(changes, generation, rightAt) end
  update(key, state, { generation = decimal(generation), stale = decimal(stale), changes = changes, mark_pending = '' })
  local sent = announce(key, 'g' .. pack4(generation) .. pack4(stale) .. (rightAt and changes or ''))
  return type(sent) == 'table' and sent or nil
end

-- Returns the greater of step and that of a pending mark.
local function withPendingStep(state, step)
  return state.mark_pending == '1' and math.max(step, tonumber(state.pending_step or 1)) or step
end

-- step is zero for a commit's mark, which takes a generation of its own. So readers can tell from
-- 'changes' whether there has been any other mark, whose reloads must not be put off.
local function markStale(key, state, now, step, rightAt)
  step = withPendingStep(state, step) + (withPending(state, rightAt) and 1 or 0)
  update(key, state, { marked = decimal(now) })
  return advance(key, state, step, (state.stale or 0) + step, rightAt)
end

-- Returns how long a mark must still wait for the one before it, in microseconds. There may be one a
-- second, or four in each max_lag if that is more.
local function markDelay(state, now)
  local since, maxLag = now - (state.marked or 0), tonumber(state.max_lag or 0)
  local interval = maxLag > 0 and math.min(floor(maxLag / 4), MARK_INTERVAL) or MARK_INTERVAL
  return since >= 0 and math.max(interval - since, 0) or 0
end
