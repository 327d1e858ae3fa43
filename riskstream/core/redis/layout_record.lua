-- Returns the project's layout record. `layout_record.py` is the only caller.
-- KEYS: the record, then the first layout's loss marker, its lease, and what a backfill leaves.
-- ARGV: the first layout's record; then, to record a layout if none is in force, that and a fence.
local record = redis.call('GET', KEYS[1])
if record then return record end
-- GET fails on a real marker, which is a hash. A fence is a string.
if type(redis.pcall('GET', KEYS[2])) == 'table' then return ARGV[1] end
if redis.call('EXISTS', unpack(KEYS, 4)) > 0 then return ARGV[1] end
if not ARGV[2] then return false end
redis.call('SET', KEYS[1], ARGV[2])
redis.call('SET', KEYS[2], ARGV[3])
redis.call('SET', KEYS[3], ARGV[3])
return ARGV[2]
