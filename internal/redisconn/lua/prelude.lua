-- Goes before every script.
--
-- A lost reply makes the client send a command again, so every script must be safe to run twice.
--
-- A batch script serves n items. KEYS holds every item's first key, then every item's second key.
-- ARGV holds the shared arguments, then one for each item. The result holds one string for each item.
local call, try, type = redis.call, redis.pcall, type
local sub, byte, char, floor = string.sub, string.byte, string.char, math.floor

-- Returns Redis's time, in microseconds.
local function clock()
  local t = call('TIME')
  return t[1] * 1000000 + t[2]
end

-- A full Redis lets a script write only if it has written already. A script that takes next to no
-- room, and that the cache needs in order to recover, starts with a write that does nothing.
local evenIfFull = try

-- Formats a whole number. tostring would keep only 14 digits.
local function decimal(n)
  return string.format('%.0f', n)
end

local function pack4(n)
  local d = n % 256
  n = (n - d) / 256
  local c = n % 256
  n = (n - c) / 256
  local b = n % 256
  return char((n - b) / 256 % 256, b, c, d)
end

local function pack8(n)
  local low = n % 4294967296
  return pack4((n - low) / 4294967296) .. pack4(low)
end

local function read4(s, at)
  local a, b, c, d = byte(s, at, at + 3)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

local function read8(s, at)
  local a, b, c, d, e, f, g, h = byte(s, at, at + 7)
  return ((((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f) * 256 + g) * 256 + h
end
