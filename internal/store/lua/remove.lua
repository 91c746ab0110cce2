-- Deletes each envelope or copy that is ours, and is still as the caller saw it.
-- KEYS: envelope. ARGV: an offset into the header, from 0; each item's: the bytes that must be there.
-- Result: '1' if it was deleted, else ''.
local result = {}
for i, key in ipairs(KEYS) do
  local head = header(key)
  result[i] = ''
  if head and head ~= '' and sub(head, ARGV[1] + 1, ARGV[1] + #ARGV[1 + i]) == ARGV[1 + i] then
    call('UNLINK', key)
    result[i] = '1'
  end
end
return result
