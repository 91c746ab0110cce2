-- Sets each envelope's number of copies. Traffic does not overrule a pin.
-- KEYS: envelope. ARGV: those of announce.lua, 'pin', 'unpin' or 'traffic'; each item's: the number (1 byte).
-- Result: '' if nothing changed, else the old number (1 byte).
local why, now, result = ARGV[3], clock(), headers(#KEYS)
evenIfFull('HDEL', KEYS[1], '')
for i, key in ipairs(KEYS) do
  local head, copies = result[i] or '', ARGV[3 + i]
  result[i] = ''
  if #head == HEADER_SIZE then
    local flags, old = byte(head, FLAGS, COPIES)
    local pinned, pin = has(flags, PINNED), why == 'pin'
    if (old ~= byte(copies) or pinned ~= pin) and not (pinned and why == 'traffic') then
      if pinned ~= pin then flags = flags + (pin and PINNED or -PINNED) end
      local version = isChanged(head) and pack8(read8(head, VERSION) + 1) or successor(head, now, pack8(now))
      call('SETRANGE', key, FLAGS - 1, char(flags % 256) .. copies .. UINT64 .. version)
      announce(SUPERSEDED, key, version, '')
      result[i] = char(old)
    end
  end
end
return withAnnouncement(result, #KEYS)
