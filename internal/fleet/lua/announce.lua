-- Goes before the scripts that tell a dataset's readers of a change to its state.

-- Publishes a message on the channel of the dataset whose state is at key. A refusal is returned, not raised.
local function announce(key, message)
  return try('PUBLISH', sub(key, 1, -1 - #'state') .. 'changes' .. CHANNEL_SUFFIX, message)
end
