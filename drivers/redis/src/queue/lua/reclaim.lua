-- Takes over one page of the entries whose lease has run out.
-- Returns the next cursor (nil at the end), how many entries had been deleted by someone else, and
-- for each claimed entry its number of deliveries and the entry.
local consumer, lease, cursor, count = ARGV[2], tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5])

-- A consumer's name ends in its lease, which may be longer than ours.
local function lease_of(name)
  return math.max(lease, tonumber(name:match(':(%d+)$')) or 0)
end

local page = redis.call('XPENDING', ready, group, 'IDLE', lease, cursor, '+', count)
local claimed, deleted = {}, 0
for _, pending in ipairs(page) do
  local id, owner, idle, deliveries = unpack(pending)
  if idle >= lease_of(owner) then
    local entry = redis.call('XCLAIM', ready, group, consumer, 0, id)[1]
    if entry then
      claimed[#claimed + 1] = { deliveries + 1, entry }
    else
      deleted = deleted + 1
    end
  end
end
if #page == count then
  return { '(' .. page[count][1], deleted, claimed }
end

-- Deleting a consumer forgets what it holds, so only empty ones go. A live one comes back by itself.
for _, info in ipairs(redis.call('XINFO', 'CONSUMERS', ready, group)) do
  local name, pending, idle = info[2], info[4], info[6]
  if pending == 0 and idle >= lease_of(name) then
    redis.call('XGROUP', 'DELCONSUMER', ready, group, name)
  end
end
return { false, deleted, claimed }
