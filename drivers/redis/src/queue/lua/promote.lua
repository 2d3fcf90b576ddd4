-- Moves due jobs to the stream, but only so many that other clients are not held up.
-- Returns the milliseconds until the next is due, or nil if none waits.
local time, bytes = now(), 0
for _ = 1, 256 do
  local first = redis.call('ZRANGE', delayed, 0, 0, 'WITHSCORES')
  if not first[1] then
    return nil
  end
  local wait = tonumber(first[2]) - time
  if wait > 0 then
    return math.ceil(math.min(wait, 60000))
  end
  redis.call('XADD', ready, '*', 'job', first[1]:sub(34))
  redis.call('ZREMRANGEBYRANK', delayed, 0, 0)
  bytes = bytes + #first[1]
  if bytes > 4194304 then
    break
  end
end
return 0
