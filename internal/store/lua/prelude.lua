-- Goes before every script. Offsets follow pkg/envelope and count from 1.
--
-- A batch script serves n items. KEYS holds every item's first key, then every
-- item's second key, and so on. ARGV holds the shared arguments, then one for
-- each item. The result holds one string for each item.
local MAGIC = '\157\163ew1'
local FLAGS, COPIES, VERSION, LOADED, USED = 6, 7, 9, 18, 27
local ABSENT, MARKED, VOID, PINNED = 1, 4, 8, 16
local call, try, type = redis.call, redis.pcall, type
local sub, byte, char, floor = string.sub, string.byte, string.char, math.floor

-- Redis's clock, in microseconds.
local function clock()
  local t = call('TIME')
  return tonumber(t[1]) * 1000000 + tonumber(t[2])
end

-- A full Redis lets a script write only if it has written already. Scripts that take no room to
-- speak of, and that changes or the sweeper depend on, start with a write that does nothing.
local function evenIfFull(...)
  try(...)
end

-- tostring would keep only 14 digits.
local function decimal(n)
  return string.format('%.0f', n)
end

local function pack4(n)
  return char(floor(n / 16777216) % 256, floor(n / 65536) % 256, floor(n / 256) % 256, n % 256)
end

local function pack8(n)
  return pack4(floor(n / 4294967296)) .. pack4(n % 4294967296)
end

local function read4(s, at)
  local a, b, c, d = byte(s, at, at + 3)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

local function read8(s, at)
  local a, b, c, d, e, f, g, h = byte(s, at, at + 7)
  return ((((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f) * 256 + g) * 256 + h
end

local function has(flags, flag)
  return flags % (2 * flag) >= flag
end

-- The first 64 bytes of an envelope; '' if the key is missing; nil if it is not ours.
local function header(key)
  local head = try('GETRANGE', key, '0', '63')
  if head == '' then
    if call('EXISTS', key) == 0 then return '' end
  elseif type(head) == 'string' and sub(head, 1, 5) == MAGIC then
    return head
  end
  return nil
end

-- The packed version that follows the one in head. A damaged one is ignored.
local function successor(head, now, packedNow)
  if #head < 64 then return packedNow end
  local version = read8(head, VERSION)
  if version < now or version > now + 86400000000 then return packedNow end
  return pack8(version + 1)
end

-- A held lease is 'ew', a mark, and its holder's token. The mark is '-', or
-- 'r' after a refresh, or 'i' after an invalidation. After a failed load the
-- key holds 'ew!', the time, a kind and a message.
local function holder(lease)
  if lease and sub(lease, 1, 2) == 'ew' and sub(lease, 3, 3) ~= '!' then return sub(lease, 4) end
  return nil
end
