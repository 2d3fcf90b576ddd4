local ready, delayed, dead, group = KEYS[1], KEYS[2], KEYS[3], ARGV[1]

-- The server's clock in milliseconds, with their fraction.
local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + time[2] / 1000
end

-- Whether this delivery of an entry is still the latest. XCLAIM and XACK do not check.
local function holds(consumer, id, deliveries)
  local found = redis.pcall('XPENDING', ready, group, id, id, 1)
  if found.err and not found.err:find('^NOGROUP') then
    error(found)
  end
  return found[1] and found[1][2] == consumer and found[1][4] == tonumber(deliveries)
end

