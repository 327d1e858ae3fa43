-- An entity's tail: its rows in order of arrival, as a list of pieces. A part of `windows.lua`.
--
-- `slots.py` describes the pieces and their slots. The first slot of all is the header.
-- A list grows by just what is added, where APPEND would double a string. Format 1 was a string,
-- so its script gets WRONGTYPE from a list, and cannot misread one.

local SLOT, SIZE, STAMP, NAME, HIGH = 21, 3, 6, 14, 2 ^ 48
local SLOT_FORMAT, FIRST_SLOT = '<c8I6Bi6', SIZE + SLOT + 1
local MISSING, WHOLE, MILLIONTHS, WIDE, MARK, REST, HEADER = 0, 1, 2, 3, 4, 8, 9
local FORMAT, TAIL_BYTES, MAX_PIECES = 'RSW2slot', 256 * SLOT, 8

local function slot(id, time, kind, number)
  return pack(SLOT_FORMAT, id, time % HIGH, floor(time / HIGH) + kind * 16, number)
end

local function slots_of(row)
  local id, time, value = row.id, row.time, row.value
  if row.arrival >= 0 and (value ~= 0 or 1 / value > 0) then
    if value ~= value then return slot(id, time, MISSING, 0) end
    if value >= 0 and value < HIGH and value == floor(value) then return slot(id, time, WHOLE, value) end
    local number = floor(value * BASE + 0.5)
    if math.abs(number) < HIGH / 2 and number / BASE == value then return slot(id, time, MILLIONTHS, number) end
  end
  local kind = row.arrival >= 0 and WIDE or MARK - 1 - row.arrival
  return slot(id, time, kind, 0) .. slot(pack('<d', value), time, REST, 0)
end

-- Adds a piece's rows to `rows`, and returns the arrival that follows theirs.
local function decode_piece(piece, arrival, rows, keeps_slots)
  for at = SIZE + 1, #piece - STAMP, SLOT do
    local id, low, top, value = unpack_row(SLOT_FORMAT, piece, at)
    local time, kind, size = low + top % 16 * HIGH, floor(top / 16), SLOT
    if kind < REST then
      if kind >= WIDE then
        value, size = unpack_row('<d', piece, at + SLOT), 2 * SLOT
      else
        value = kind == WHOLE and value % HIGH or kind == MILLIONTHS and value / BASE or 0 / 0
      end
      local own = kind >= MARK and MARK - 1 - kind or arrival
      local row = { id = id, time = time, value = value, arrival = own, bytes = pack('<c8ddd', id, time, value, own) }
      if keeps_slots then row.slots = sub(piece, at, at + size - 1) end
      rows[#rows + 1] = row
    end
    if kind ~= HEADER then arrival = arrival + 1 end
  end
  return arrival
end

-- A tail's rows, and the arrival that follows theirs. Those bound for a tree need no slots again.
local function decode_tail(pieces, arrival, has_tree)
  local rows = {}
  for _, piece in ipairs(pieces) do arrival = decode_piece(piece, arrival, rows, not has_tree) end
  return rows, arrival
end

-- The times of a piece's events, and the 16 bytes that each would begin with in a tree.
local function times_and_names(piece)
  local times, names = {}, {}
  for at = SIZE + 1, #piece - STAMP, SLOT do
    local id, low, top = unpack_row('<c8I6B', piece, at)
    if top < REST * 16 then
      local time = low + top % 16 * HIGH
      times[#times + 1], names[#names + 1] = time, pack('<c8d', id, time)
    end
  end
  return times, names
end

-- Each event's marks come straight after it, so that they expire together.
local function encode_slots(rows)
  local parts, places = {}, {}
  for _, row in ipairs(rows) do
    local name = sub(row.bytes, 1, 16)
    local place = row.arrival < 0 and places[name] or #parts + 1
    parts[place], places[name] = (parts[place] or '') .. (row.slots or slots_of(row)), place
  end
  return table.concat(parts)
end

-- The piece that begins a tail, from a list of runs of slots.
-- Its stamp is the clock, since a call that is sent again brings the same stamp as before.
local clock
local function first_piece(has_tree, first_arrival, runs)
  local size = SLOT
  for n = 1, #runs do size = size + #runs[n] end
  clock = clock or pack('<I3I3', unpack(call('TIME')))
  table.insert(runs, 1, pack('<I3', size) .. slot(FORMAT, first_arrival, HEADER, has_tree and 1 or 0))
  runs[#runs + 1] = clock
  return table.concat(runs)
end

local function push(key, piece)
  local length = call('RPUSH', key, piece)
  call('PEXPIRE', key, job.ttl_ms)
  return length
end

local function replace(key, piece)
  call('DEL', key)
  push(key, piece)
  return piece
end

-- Format 1 is a string of rows, the first of them 'RSW1tail' or 'RSW1tree', -1, 0, first arrival.
local function convert(key)
  local old = call('GET', key)
  local kind, _, _, first_arrival = unpack_row('<c8ddd', old)
  if kind ~= 'RSW1tail' and kind ~= 'RSW1tree' then error("a window's log has an unknown format") end
  -- This fails in any case. If an ACL is the cause, the old log must not be deleted.
  local refusal = redis.pcall('RPUSH', key, '')
  if not find(refusal.err, 'WRONGTYPE', 1, true) then error(refusal) end
  local slots = encode_slots(decode(old, ROW + 1, {}))
  return { replace(key, first_piece(kind == 'RSW1tree', first_arrival, { slots })) }
end

-- A tail's pieces, whether the log has a tree, and the arrival of the tail's first row.
local function open(key)
  local pieces = redis.pcall('LRANGE', key, '0', '-1')
  if pieces.err then
    if not find(pieces.err, 'WRONGTYPE', 1, true) then error(pieces) end
    pieces = convert(key)
  end
  if not pieces[1] then return pieces, false, 0 end
  local format, first_arrival, _, trees = unpack_row(SLOT_FORMAT, pieces[1], SIZE + 1)
  if format ~= FORMAT then error("a window's log has an unknown format; a later release may have written it") end
  return pieces, trees == 1 and call('EXISTS', key .. ':tree') == 1, first_arrival
end

local function ends_in(key, stamp)
  local last = redis.pcall('LINDEX', key, '-1')
  return type(last) == 'string' and sub(last, -STAMP) == stamp
end

-- The given piece without the rows that the tail has in its first `size` bytes, or that the tree has
-- according to `counted`. It is nil if none is left.
local function without_repeats(given, tail, size, counted)
  local runs, start, at, n = nil, SIZE + 1, SIZE + 1, 1
  while at < #given - STAMP do
    local following = at + (byte(given, at + NAME) < WIDE * 16 and SLOT or 2 * SLOT)
    if (counted and counted[n]) or find(tail, sub(given, at, at + NAME - 1), 1, true) <= size then
      runs = runs or {}
      runs[#runs + 1], start = sub(given, start, at - 1), following
    end
    at, n = following, n + 1
  end
  if not runs then return given end
  local rest = table.concat(runs) .. sub(given, start)
  return #rest > STAMP and pack('<I3', #rest - STAMP) .. rest or nil
end

-- The pieces' runs of slots from the first that has not expired, and whether any were left out.
local function unexpired(pieces)
  local runs, is_trimmed = {}, false
  for n, piece in ipairs(pieces) do
    local at, ends = n == 1 and FIRST_SLOT or SIZE + 1, #piece - STAMP
    while at < ends and not runs[1] do
      local low, top = unpack_row('<I6B', piece, at + 8)
      if low + top % 16 * HIGH >= cutoff then break end
      at, is_trimmed = at + SLOT, true
    end
    if at < ends then runs[#runs + 1] = sub(piece, at, ends) end
  end
  return runs, is_trimmed
end
