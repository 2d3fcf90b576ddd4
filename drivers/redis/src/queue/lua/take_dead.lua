-- Takes out dead letters, and returns how many were still there.
-- Takes `requeue` or `discard`, then the ids of their entries.
if ARGV[2] == 'discard' then
  return redis.call('XDEL', dead, unpack(ARGV, 3))
end
local taken = 0
for at = 3, #ARGV do
  local entry = redis.call('XRANGE', dead, ARGV[at], ARGV[at])[1]
  if entry then
    local fields = entry[2]
    redis.call('XADD', ready, '*', 'job', fields[#fields])
    taken = taken + redis.call('XDEL', dead, ARGV[at])
  end
end
return taken
