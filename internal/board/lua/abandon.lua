-- Removes the successor of a build that has failed.
-- ARGV: the build's name. Result: ''.
if sub(call('HGET', BUILD, '') or '', 1, #ARGV[3]) == ARGV[3] then dropSuccessor() end
return { '' }
