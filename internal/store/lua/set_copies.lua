-- Sets each envelope's number of copies. Traffic does not overrule a pin.
-- KEYS: envelope. ARGV: 'pin', 'unpin' or 'traffic'; each item's: the number (1 byte).
-- Result: '' if nothing changed, else the old number (1 byte) and the new version (8 bytes).
local now, result = clock(), {}
for i, key in ipairs(KEYS) do
  local head = header(key) or ''
  result[i] = ''
  if #head == 64 then
    local flags, old = byte(head, FLAGS, COPIES)
    local pinned, pin = has(flags, PINNED), ARGV[1] == 'pin'
    if (old ~= byte(ARGV[1 + i]) or pinned ~= pin) and not (pinned and ARGV[1] == 'traffic') then
      if pinned ~= pin then flags = flags + (pin and PINNED or -PINNED) end
      local version = successor(head, now, pack8(now))
      call('SETRANGE', key, FLAGS - 1, char(flags % 256) .. ARGV[1 + i] .. '\207' .. version)
      result[i] = char(old) .. version
    end
  end
end
return result
