-- Goes before the scripts that announce changes to keys. message.go describes the message.
-- ARGV[1] is the channel, or '' to leave the publishing to the caller. ARGV[2] is the length of
-- what comes before an id in a key.
local REMOVED, SUPERSEDED, EXTENDED, RELEASED = '\0', '\1', '\2', '\3'
local NO_VERSION = '\0\0\0\0\0\0\0\0'
local records, idAt = { 'k' }, ARGV[2] + 1

-- Adds a record. The version is packed, and detail follows the id.
local function announce(kind, key, version, detail)
  local size = #key - idAt + 1 + #detail
  records[#records + 1] = kind .. sub(version, 2) .. char((size - size % 256) / 256, size % 256) .. sub(key, idAt) .. detail
end

-- Publishes the records, and adds a trailer to the result. Its first byte is 0 if they were not
-- published, else 1 plus the number of subscribers, up to 255. The message follows.
local function withAnnouncement(result, n)
  if #records > 1 then
    local message = table.concat(records)
    local heard = ARGV[1] ~= '' and try('PUBLISH', ARGV[1], message)
    result[n + 1] = char(type(heard) == 'number' and math.min(1 + heard, 255) or 0) .. message
  end
  return result
end
