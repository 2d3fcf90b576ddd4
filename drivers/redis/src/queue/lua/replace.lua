-- Stores the successor of each entry, and only then deletes the entry. One that is no longer held
-- is left alone, so repeating a call whose reply was lost stores nothing twice.
-- Takes the consumer, then for each entry its id, its deliveries, and one of:
--   retry JOB | delay MILLISECONDS MEMBER | bury ID REASON JOB | release
local consumer, at = ARGV[2], 3
local widths = { retry = 1, delay = 2, bury = 3, release = 0 }
while at <= #ARGV do
  local id, deliveries, action, first, second, third = unpack(ARGV, at, at + 5)
  at = at + 3 + widths[action]
  if holds(consumer, id, deliveries) then
    if action == 'retry' then
      redis.call('XADD', ready, '*', 'job', first)
    elseif action == 'delay' then
      redis.call('ZADD', delayed, math.ceil(now()) + first, second)
    elseif action == 'bury' then
      redis.call('XADD', dead, '*', 'id', first, 'reason', second, 'job', third)
    else
      -- A new entry has no deliveries against it, and wakes a waiting worker at once.
      local entry = redis.call('XRANGE', ready, id, id)[1]
      if entry then
        redis.call('XADD', ready, '*', unpack(entry[2]))
      end
    end
    redis.call('XACK', ready, group, id)
    redis.call('XDEL', ready, id)
  end
end
