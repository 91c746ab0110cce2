-- Keeps the fleet's budget for eager reloads. A dataset owes the time that those have taken. The debts
-- are paid off at one rate, which the datasets that have any share evenly, as they do the burst.
-- KEYS: budget, a hash of the debts by dataset, in microseconds. The field ':' holds when they were last
--   changed, and the rate that applied. No dataset has that name.
-- ARGV: dataset, the time that it has just spent or '0', the caller's rate.
-- Result: how much time the dataset may still spend, and its share of the burst.
local key, dataset, spent, now = KEYS[1], ARGV[1], tonumber(ARGV[2]), clock()
local fields, debts, changedAt, rate = call('HGETALL', key), {}, now, ARGV[3]
for i = 1, #fields, 2 do
  if fields[i] == ':' then
    changedAt, rate = string.match(fields[i + 1], '(%S+) (%S+)')
  else
    debts[#debts + 1] = { dataset = fields[i], amount = tonumber(fields[i + 1]) }
  end
end

-- What the smaller debts leave of their shares goes to the larger ones.
table.sort(debts, function(a, b) return a.amount < b.amount end)
local payment, own, others, total = math.max(now - changedAt, 0) * rate, spent, {}, 0
for i, debt in ipairs(debts) do
  local paid = math.min(debt.amount, payment / (#debts - i + 1))
  local left = debt.amount - paid
  payment, total = payment - paid, total + left
  if debt.dataset == dataset then
    own = own + left
  elseif left >= 1 then
    others[#others + 1], others[#others + 2] = debt.dataset, decimal(left)
  end
end

if spent > 0 then
  rate = ARGV[3]
  call('DEL', key)
  call('HSET', key, ':', decimal(now) .. ' ' .. rate, dataset, decimal(own), unpack(others))
  call('PEXPIRE', key, decimal(math.min(1 + (total + spent) / rate / 1000, 86400000)))
end
-- The burst is what 20 s pay off, and at most a second.
local share = math.min(20 * rate, 1) * 1000000 / (1 + #others / 2)
return { decimal(share - own), decimal(share) }
