-- Goes before the scripts that change one board, after the store's prelude and announce.lua.
-- ARGV starts with those of announce.lua. These are the KEYS:
local ENVELOPE, LEASE, ORDER, ROWS, NEXT_ORDER, NEXT_ROWS, BUILD, TURN = unpack(KEYS)
-- NEXT_ORDER and NEXT_ROWS hold the successor that is being built. BUILD is a hash of the members that
-- commits have moved there. Its field '' holds the build's name, which starts with the token of its
-- lease, and then how many pieces it has added. TURN names who may move members; see move.go.
local LOST = { 'lost' }

local function isLeased(name)
  local token = holder(call('GET', LEASE))
  return token and sub(name, 1, #token) == token
end

local function dropSuccessor()
  call('UNLINK', NEXT_ORDER, NEXT_ROWS, BUILD)
end

-- Removes what a build that has died, or an envelope that has been removed, has left behind.
local function tidy()
  local build = call('HGET', BUILD, '')
  if not (build and isLeased(build)) and call('EXISTS', NEXT_ORDER, NEXT_ROWS, BUILD) > 0 then dropSuccessor() end
  if call('EXISTS', ENVELOPE) == 0 and not holder(call('GET', LEASE)) and call('EXISTS', ORDER, ROWS) > 0 then
    call('UNLINK', ORDER, ROWS)
  end
end

-- Gives the envelope the next version, which outdates the pages in local caches.
local function announceChange()
  local head = headers(1)[1]
  if not head or #head < HEADER_SIZE then return end
  local version = pack8(read8(head, VERSION) + 1)
  call('SETRANGE', ENVELOPE, VERSION - 1, version)
  head = sub(head, 1, VERSION - 1) .. version .. sub(head, VERSION + 8)
  announce(EXTENDED, ENVELOPE, version, '\0' .. sub(head, LOADED, LOADED + 7) .. head)
end
