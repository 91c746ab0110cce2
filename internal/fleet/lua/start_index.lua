-- Gives a dataset an empty index of its keys, unless it has a complete one. The same step marks the
-- dataset as a commit would, since no later commit will find a key that the index lacks.
-- KEYS: state, index. ARGV: a random number. Result: none.
local key, index = KEYS[1], KEYS[2]
evenIfFull('HDEL', key, '')
local state = readState(key)
if (state.index or '') ~= '' and call('EXISTS', index) == 1 then return {} end
call('UNLINK', index)
call('ZADD', index, '0', '') -- A member that names no key keeps an empty index apart from a lost one.
update(key, state, { index = ARGV[1], index_size = '0' })
return advance(key, state, 1, (state.stale or 0) + 1, 0) or {}
