-- Creates the group if need be: from the start, to take the jobs that came before any worker.
local outcome = redis.pcall('XGROUP', 'CREATE', ready, group, '0', 'MKSTREAM')
if outcome.err and not outcome.err:find('^BUSYGROUP') then
  return outcome
end
