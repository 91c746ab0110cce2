-- Deletes the successors that one build made.
-- KEYS: successor. ARGV: token. Result: none.
for _, key in ipairs(KEYS) do
  if builtBy(key, ARGV[1]) then call('UNLINK', key) end
end
return {}
