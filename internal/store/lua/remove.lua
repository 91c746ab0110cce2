-- Deletes each envelope or copy that is ours, and is still as the caller saw it.
-- KEYS: envelope. ARGV: each item's: the header that must be there, or '' for any.
-- Result: '1' if it was deleted, else ''.
local result = headers(#KEYS)
for i, key in ipairs(KEYS) do
  local head = result[i]
  result[i] = ''
  if head and head ~= '' and (ARGV[i] == '' or head == ARGV[i]) then
    call('UNLINK', key)
    result[i] = '1'
  end
end
return result
