-- Sets fields of a dataset's state.
-- KEYS: state. ARGV: fields and values. Result: none.
evenIfFull('HDEL', KEYS[1], '')
call('HSET', KEYS[1], unpack(ARGV))
return {}
