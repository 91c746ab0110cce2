-- Describes this master's history.
-- KEYS, ARGV: none. Result: the replication id, the tenure, and '1' if the id may come from a promotion.
local id, promoted = replicationID()
return { id, tenure(id), promoted and '1' or '' }
