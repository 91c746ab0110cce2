-- Goes before the filter's scripts. A shard is a 64-byte header and its blocks. The header is:
-- label (8 bytes), history (40), build token (11), probes (1), blocks (4).
local TOKEN, PROBES, BLOCKS = 49, 60, 61

-- Names this master's history. It changes on a failover or restart, which may lose adds.
-- Nil if INFO is forbidden.
local function history()
  local info = try('INFO', 'replication')
  if type(info) == 'string' then return string.match(info, 'master_replid:(%x+)') end
  -- An in-memory test server has no replication to report.
  if type(info) ~= 'table' or string.find(info.err or '', 'not supported') then return string.rep('0', 40) end
  return nil
end

local function shardHeader(key)
  return call('GETRANGE', key, '0', '63')
end

local function builtBy(key, token)
  return sub(shardHeader(key), TOKEN, PROBES - 1) == token
end
