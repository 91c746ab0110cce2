-- Deletes each envelope or copy that is ours and has not changed.
-- KEYS: envelope. ARGV: each item's: the bytes that its header must start with.
-- Result: '1' if it was deleted, else ''.
local result = {}
for i, key in ipairs(KEYS) do
  local head = header(key)
  result[i] = ''
  if head and head ~= '' and sub(head, 1, #ARGV[i]) == ARGV[i] then
    redis.call('UNLINK', key)
    result[i] = '1'
  end
end
return result
