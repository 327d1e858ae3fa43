-- The table of label slices, format 1. `slice_table.py` is the only caller. The hash has:
--   slice:<n>    the slice's state, as JSON
--   bad:<n>      its bad events
--   member:<id>  until when that worker counts as alive, in milliseconds
--   flows:<id>   the names of that worker's flows, as JSON
--   led          until when the lease counts as held by a worker that divides the labels
-- ARGV: the caller, its life in milliseconds, 1 if it holds the lease, its flows, and then for each
-- change the slice, the state that it must have, its new state, and its new bad events or ''.
-- All changes are made or none. Returns which, whether it is led, the members with their flows, and
-- the states.
local key = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local alive_until = string.format('%d', now + ARGV[2])
redis.call('HSET', key, 'member:' .. ARGV[1], alive_until, 'flows:' .. ARGV[1], ARGV[4])
if ARGV[3] == '1' then redis.call('HSET', key, 'led', alive_until) end

local is_changed = 1
for at = 5, #ARGV, 4 do
  if (redis.call('HGET', key, 'slice:' .. ARGV[at]) or '') ~= ARGV[at + 1] then is_changed = 0 end
end
for at = 5, is_changed * #ARGV, 4 do
  redis.call('HSET', key, 'slice:' .. ARGV[at], ARGV[at + 2])
  if ARGV[at + 3] ~= '' then redis.call('HSET', key, 'bad:' .. ARGV[at], ARGV[at + 3]) end
end

local members, states, has_request = {}, {}, false
for _, field in ipairs(redis.call('HKEYS', key)) do
  local kind, name = string.match(field, '^(%a+):(.+)$')
  if kind == 'slice' then
    states[#states + 1] = {name, redis.call('HGET', key, field)}
    has_request = has_request or string.find(states[#states][2], '"redo_from_us"', 1, true)
  elseif kind == 'member' and tonumber(redis.call('HGET', key, field)) > now then
    members[#members + 1] = {name, redis.call('HGET', key, 'flows:' .. name) or '[]'}
  elseif kind == 'member' then
    redis.call('HDEL', key, field, 'flows:' .. name)
  end
end
-- All else can be made again from the workers' indexes.
if has_request then redis.call('PERSIST', key) else redis.call('EXPIRE', key, 3600) end
local is_led = tonumber(redis.call('HGET', key, 'led') or 0) > now
return {is_changed, is_led and 1 or 0, members, states}
