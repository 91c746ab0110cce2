-- Goes before the scripts that ask whether this master may have lost writes since an earlier moment.
--
-- It has not if its replication id is the same. But Redis also changes that id when it makes or frees its
-- backlog, as it does for a backup or a first replica. So it has not lost any either if its tenure is the
-- same, and the id is not that of a promotion.

-- Returns the replication id, and whether it may come from a promotion. A promotion keeps the id before it
-- as the second id, and a change of the backlog clears that. It returns nil if INFO is forbidden.
local function replicationID()
  local info = try('INFO', 'replication')
  if type(info) == 'string' then return string.match(info, 'master_replid:(%x+)'), not string.find(info, 'master_replid2:0+\r') end
  -- An in-memory test server has no replication to report.
  if type(info) ~= 'table' or string.find(info.err or '', 'not supported') then return string.rep('0', 40), true end
  return nil
end

local function section(name)
  local info = try('INFO', name)
  return type(info) == 'string' and info or ''
end

-- Returns 20 digits that name this process's unbroken time as a master: a digest of its run id, and of the
-- counters that grow when it becomes a replica. Those still show a promotion whose second id has been cleared.
-- A Cluster before Redis 7 has no such counter, so there the tenure ends with the replication id.
local function tenure(id)
  local server, commands = section('server'), section('commandstats')
  local run, received = string.match(server, 'run_id:(%x+)'), string.match(section('stats'), 'total_net_repl_input_bytes:(%d+)')
  if not run or not (received or string.find(server, 'redis_mode:standalone')) then return sub(id, 21) end
  local facts = { run, received or '' }
  for _, command in ipairs({ 'replicaof', 'slaveof', 'failover' }) do
    facts[#facts + 1] = string.match(commands, 'cmdstat_' .. command .. ':calls=(%d+)') or '0'
  end
  return sub(redis.sha1hex(table.concat(facts, ' ')), 1, 20)
end
