-- The shares that wait for the drift agent, end to end. `exchange.py` is the only caller.
-- With no ARGV, it takes them all. With shares, the most bytes and the seconds to keep them, it
-- adds those and returns 1, or returns 0 if there is no room.
if not ARGV[1] then
  local waiting = redis.call('GET', KEYS[1])
  if waiting then redis.call('DEL', KEYS[1]) end
  return waiting
end
local size = redis.call('APPEND', KEYS[1], '') -- The documented ACL has no STRLEN.
if size >= tonumber(ARGV[2]) then return 0 end
redis.call('APPEND', KEYS[1], ARGV[1])
if size == 0 then redis.call('EXPIRE', KEYS[1], ARGV[3]) end
return 1
