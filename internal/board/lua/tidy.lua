-- Removes a board that has no envelope, and a successor that nobody builds.
-- Result: ''.
tidy()
return { '' }
