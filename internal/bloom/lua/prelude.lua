-- Goes before the filter's scripts. A shard is a 64-byte header and its blocks. The header is:
-- label (8 bytes), the start of the master's replication id (20), its tenure (20), build token (11), probes (1), blocks (4).
local ID, TENURE, TOKEN, PROBES, BLOCKS = 9, 29, 49, 60, 61

local function shardHeader(key)
  return call('GETRANGE', key, '0', '63')
end

local function builtBy(key, token)
  return sub(shardHeader(key), TOKEN, PROBES - 1) == token
end

-- Returns a function that reports whether a header is whole, and the master has lost no add to its shard.
-- Reading the tenure is slow, so the function gives a shard that needed it the current replication id.
local function newJudge()
  local id, promoted = replicationID()
  local start, current = id and sub(id, 1, 20), nil
  return function(key, head)
    if #head ~= 64 or not id then return false end
    if sub(head, ID, TENURE - 1) == start then return true end
    if promoted then return false end
    current = current or tenure(id)
    if sub(head, TENURE, TOKEN - 1) ~= current then return false end
    try('SETRANGE', key, ID - 1, start)
    return true
  end
end
