-- Rows and their summaries. This is the first part of the script that `windows.lua` describes.

local ROW, SUMMARY = 32, 112
local BASE, MAX_VALUE = 1000000, 1e12
local SUMMARY_FORMAT = '<dddddddddddddd'
local COUNT, FIRST, LAST, MIN, MAX = 2, 3, 4, 5, 6
local call, floor, byte, sub, find = redis.call, math.floor, string.byte, string.sub, string.find
local pack, unpack_row = struct.pack, struct.unpack

local job = cjson.decode(ARGV[1])
local cutoff = tonumber(job.cutoff) -- Sent as text: the JSON writer would round it.

local function decode(blob, start, rows)
  for at = start, #blob, ROW do
    local id, time, value, arrival = unpack_row('<c8ddd', blob, at)
    rows[#rows + 1] = { id = id, time = time, value = value, arrival = arrival, bytes = sub(blob, at, at + ROW - 1) }
  end
  return rows
end

local function encode(rows, first, last)
  local parts = {}
  for n = first, last do parts[#parts + 1] = rows[n].bytes end
  return table.concat(parts)
end

local function sort_by_time(rows)
  local sorted = true
  for n, row in ipairs(rows) do
    row.place = n
    if n > 1 and row.time < rows[n - 1].time then sorted = false end
  end
  if not sorted then
    table.sort(rows, function(a, b) return a.time < b.time or (a.time == b.time and a.place < b.place) end)
  end
  return rows
end

-- Summaries. The digits are those of `exact.py`.

local function absorb(totals, part)
  local total = totals[part[1]]
  if not total then totals[part[1]] = part return end
  total[COUNT] = total[COUNT] + part[COUNT]
  if part[FIRST] < total[FIRST] then total[FIRST] = part[FIRST] end
  if part[LAST] > total[LAST] then total[LAST] = part[LAST] end
  if part[MIN] < total[MIN] then total[MIN] = part[MIN] end
  if part[MAX] > total[MAX] then total[MAX] = part[MAX] end
  for n = 7, 14 do total[n] = total[n] + part[n] end
end

local function summary_of(row)
  local value = math.max(-MAX_VALUE, math.min(MAX_VALUE, row.value))
  local whole = floor(value)
  local a, c = floor(whole / BASE), floor((value - whole) * BASE + 0.5)
  local b = whole - a * BASE
  local part = { row.state or 0, 1, row.time, row.time, row.value, row.value, c, whole, 0, 0, 0, 0, 0, 0 }
  for n, product in ipairs({ c * c, 2 * b * c, b * b + 2 * a * c, 2 * a * b, a * a }) do
    local high = floor(product / BASE)
    part[8 + n], part[9 + n] = part[8 + n] + product - high * BASE, high
  end
  return part
end

local function packed(totals)
  local blob = ''
  for state = 0, 3 do
    if totals[state] then blob = blob .. pack(SUMMARY_FORMAT, unpack(totals[state], 1, 14)) end
  end
  return blob
end

local function step_of(time)
  return time - math.fmod(time, job.step)
end

-- The row that stands for a summary of one step's events. See `log_folds.lua`.
local function fold_row(summary)
  return { time = step_of(summary[FIRST]), arrival = 0, bytes = '', fold = summary }
end

-- Drops expired rows and marks without an event. State 0 removes the event's earlier marks.
-- The folds of one step become one, which goes if it has no event left.
local function tidy(rows)
  local kept, events, cleared, folds = {}, {}, {}, {}
  for n, row in ipairs(rows) do
    if row.arrival == -1 then cleared[sub(row.bytes, 1, 16)] = n end
  end
  for n, row in ipairs(rows) do
    if row.time >= cutoff then
      local name = sub(row.bytes, 1, 16)
      if row.fold then
        folds[row.time] = folds[row.time] or {}
        absorb(folds[row.time], row.fold)
      elseif row.arrival >= 0 then
        events[name] = row
        kept[#kept + 1] = row
      elseif events[name] and n > (cleared[name] or 0) then
        events[name].state = -1 - row.arrival
        kept[#kept + 1] = row
      end
    end
  end
  for _, totals in pairs(folds) do
    if totals[0][COUNT] > 0 then kept[#kept + 1] = fold_row(totals[0]) end
  end
  return kept
end
