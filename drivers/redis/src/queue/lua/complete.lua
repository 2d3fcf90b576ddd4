-- Deletes the entries with these ids. A job that has succeeded is done, whoever holds it by now.
redis.call('XACK', ready, group, unpack(ARGV, 2))
redis.call('XDEL', ready, unpack(ARGV, 2))
