-- Goes before the store's scripts, after the header's layout from pkg/envelope.

local function has(flags, flag)
  return flags % (2 * flag) >= flag
end

-- Returns the header at each of the first n keys: '' if the key is missing, false if it is not ours,
-- and something shorter than HEADER_SIZE if it is damaged. If last is given, it reads up to that offset.
local function headers(n, last)
  local heads, unseen = {}, call('EXISTS', unpack(KEYS, 1, n))
  for i = 1, n do
    local head = unseen > 0 and try('GETRANGE', KEYS[i], '0', last or HEADER_END)
    if head and head ~= '' then
      unseen = unseen - 1
      heads[i] = type(head) == 'string' and sub(head, 1, #MAGIC) == MAGIC and head
    else
      heads[i] = ''
    end
  end
  -- GETRANGE does not tell an empty string from a missing key.
  for i = 1, unseen > 0 and n or 0 do
    if heads[i] == '' and call('EXISTS', KEYS[i]) == 1 then heads[i] = false end
  end
  return heads
end

-- Returns the packed version that follows the one in head. A damaged one is ignored.
local function successor(head, now, packedNow)
  if #head < HEADER_SIZE then return packedNow end
  local version = read8(head, VERSION)
  if version < now or version > now + 86400000000 then return packedNow end
  return pack8(version + 1)
end

-- Reports whether a commit has marked the envelope with this whole header. Its version then says
-- from when its lag counts, so nothing but a load may move that on by more than one.
local function isChanged(head)
  return has(byte(head, TOOK), CHANGED)
end

-- A lease that is held is 'ew', a mark, and its holder's token. The mark is one of:
--   '-'  nothing has happened      'r'  the id has been refreshed
--   'w'  another process waits     'c'  a commit has changed the id
--                                  'i'  the id has been invalidated
-- A mark gives way only to one that comes later in this list.
-- After a failed load the key holds 'ew!', the time (8 bytes), and the failure; see lease.go.
local function holder(lease)
  if lease and sub(lease, 1, 2) == 'ew' and sub(lease, 3, 3) ~= '!' then return sub(lease, 4) end
  return nil
end
