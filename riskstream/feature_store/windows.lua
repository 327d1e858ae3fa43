-- One series' logs: format 2. `logs.py` is the only caller, and puts the `log_*.lua` before this.
--
-- An entity's log is a tail, and for a busy entity also a tree.
--   tail  KEY       A list: rows in order of arrival, packed into slots. See `log_tail.lua`.
--   tree  KEY:tree  A hash of nodes, into which a full tail is merged. See `log_tree.lua`.
-- In a tree, a row is 32 bytes: an 8-byte id hash and three doubles.
--   event   id, time, value, arrival (0 or more)
--   mark    id, time of its event, time it became known, -1 - state. It follows its event.
--           One of state 0 clears the earlier ones. In a coarse series it has the event's value.
-- ARGV is the job, and then:
--   update, peek, revise   One text with, for each key, the stamp of the caller's copy of the tail
--                          (or zeros) and the piece to add.
--   mark, revise           For each key, the rows of its marks.

local AS_COPIED, NO_COPY, NONE = 0, string.rep('\0', STAMP), {}

-- Rewrites the tail with these rows, or moves them to the tree.
local function rewrite(key, rows, has_tree, next_arrival)
  local tree = key .. ':tree'
  if not has_tree then
    rows = tidy(rows)
    local slots = encode_slots(rows)
    if #slots <= TAIL_BYTES - 8 * SLOT then return replace(key, first_piece(false, 0, { slots })) end
    call('DEL', tree)
  end
  sort_by_time(rows)
  local top = has_tree and merge(tree, children_of(tree, 'root'), rows) or store(tree, nil, rows, true, {})
  if job.step then top = fold(tree, top, rows) end
  replace(key, first_piece(put_root(tree, top), next_arrival, {}))
end

-- Adds the rows of a piece that the log lacks, and returns the tail. What the caller needs of a tree
-- goes into `trees`. So does an empty entry where the tail is no longer what is returned.
local function add(key, place, given, trees)
  local pieces, has_tree, first_arrival = open(key)
  local counted
  if has_tree then
    local tree, spans = key .. ':tree', job.spans[tostring(place - 1)] or NONE
    local times, names = times_and_names(given)
    local leaves, summaries
    leaves, summaries, counted = look_up(tree, times, names, spans, job.step and counting(folded_times(tree)))
    trees[#trees + 1] = job.read and { place - 1, leaves, summaries } or nil
  end
  if job.name == 'peek' then return table.concat(pieces) end

  local last = #pieces + 1
  pieces[last] = last > 1 and given or first_piece(false, 0, { sub(given, SIZE + 1, -STAMP - 1) })
  local tail = table.concat(pieces)
  local fresh = last > 1 and without_repeats(given, tail, #tail - #given, counted)
  if last > 1 and fresh ~= given then
    pieces[last] = fresh
    tail = table.concat(pieces)
  end

  local runs, is_trimmed
  if #pieces > MAX_PIECES then runs, is_trimmed = unexpired(pieces) end
  if #tail > TAIL_BYTES or (is_trimmed and has_tree) then
    local rows, next_arrival = decode_tail(pieces, first_arrival, has_tree)
    rewrite(key, rows, has_tree, next_arrival)
    if not has_tree then trees[#trees + 1] = { place - 1, '', NONE } end
    return tail
  elseif runs then
    tail = replace(key, first_piece(has_tree, first_arrival, runs))
  elseif pieces[last] then
    push(key, pieces[last])
  end
  if has_tree and fresh then call('PEXPIRE', key .. ':tree', job.ttl_ms) end
  return tail
end

-- Joins a tail's pieces, and returns it. Returns nil, and does nothing, if that takes a tree.
local function join(key)
  local pieces, has_tree = open(key)
  local tail = first_piece(false, 0, (unexpired(pieces)))
  if not has_tree and #tail <= TAIL_BYTES then return replace(key, tail) end
end

-- Adds each event unless it is there. A peek stores nothing. Returns each tail, and {place of the
-- key, leaves, summaries} for each tree, and the number of rows that a fold took for its own.
-- A caller that names a copy has found none of its rows in it. If that copy is current, the tail is
-- not even read, and the reply is AS_COPIED.
local function update()
  local tails, trees, sent, at, is_peek = {}, {}, ARGV[2], 1, job.name == 'peek'
  for place, key in ipairs(KEYS) do
    local copied, size = unpack_row('<c6I3', sent, at)
    local given = sub(sent, at + STAMP, at + STAMP + SIZE + size + STAMP - 1)
    if job.holds_folding then hold_folding(key) end
    local is_copied = copied ~= NO_COPY and ends_in(key, copied)
    if is_copied and (is_peek or push(key, given) <= MAX_PIECES) then
      tails[place] = AS_COPIED
    else
      local tail = is_copied and join(key) or add(key, place, given, trees)
      tails[place] = job.read and tail or ''
    end
    at = at + STAMP + #given
  end
  return { tails, trees, taken_for_folded }
end

-- Replaces the marks of the given events.
local function mark()
  for place, key in ipairs(KEYS) do
    local pieces, has_tree, first_arrival = open(key)
    if pieces[1] then
      local rows, next_arrival = decode_tail(pieces, first_arrival, has_tree)
      local marks = ARGV[#ARGV - #KEYS + place]
      if has_tree and job.step then unfold(key .. ':tree', rows, decode(marks, 1, {})) end
      rewrite(key, decode(marks, 1, rows), has_tree, next_arrival)
    end
  end
  return #KEYS
end

if job.name == 'revise' then -- Rows and their marks, with no reader in between.
  update()
elseif job.name ~= 'mark' then
  return update()
end
return mark()
