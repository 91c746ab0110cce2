-- Removes a board that has no envelope, and a successor that nobody builds.
-- ARGV: '0' to remove the board even if it has an envelope. Result: ''.
if ARGV[3] == '0' then call('UNLINK', ORDER, ROWS) end
tidy()
return { '' }
