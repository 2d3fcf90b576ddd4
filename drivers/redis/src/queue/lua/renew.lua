-- Restarts leases. Takes the consumer, then the id and deliveries of each entry.
local consumer = ARGV[2]
for at = 3, #ARGV, 2 do
  if holds(consumer, ARGV[at], ARGV[at + 1]) then
    redis.call('XCLAIM', ready, group, consumer, 0, ARGV[at], 'JUSTID')
  end
end
