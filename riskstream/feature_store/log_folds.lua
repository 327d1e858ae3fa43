-- Folding, for a series with a coarse tail. A part of `windows.lua`.
--
-- Old events with no mark give way to one fold for each step: their summary. In the tree a fold is
-- a row with no bytes, at its step's first moment. Events with marks stay as rows, so that a label
-- can be replaced. A first label takes its event back out of the fold.
-- Two more fields of the tree's hash:
--   swept   The leaves before this time have been folded. An older event moves it back.
--   folded  No fold has an event this late.
-- A fold takes any row among its events for a repeat. So nothing is folded while the key
-- KEY:tree:filling says that a backfill or a rebuild is adding old events, in whatever order.

local LEAVES_AT_ONCE = 16 -- Four times what a full tail adds, so that a backlog is worked off.
local fold_before = job.step and cutoff > 0 and cutoff + job.folded_span or 0

local FILLING_S = 3600
local taken_for_folded = 0 -- How many of the call's rows lay among a fold's events.

local function hold_folding(key)
  call('SET', key .. ':tree:filling', 1, 'EX', FILLING_S)
end

local function time_field(tree, name)
  return tonumber(call('HGET', tree, name)) or 0
end

-- Takes the next leaves that are old enough out of the tree, and their rows into `sweep`.
local function take_leaves(tree, references, sweep)
  local out = {}
  for _, reference in ipairs(references) do
    local node, till = reference[NODE], reference[UNTIL]
    local is_due = sweep.leaves < LEAVES_AT_ONCE and till >= sweep.from and reference[FROM] < fold_before
    if is_due and not reference[IS_LEAF] then
      store(tree, node, take_leaves(tree, children_of(tree, node), sweep), false, out)
    elseif is_due and till < fold_before then
      rows_of_leaf(tree, node, sweep.rows)
      store(tree, node, {}, true, out)
      sweep.leaves, sweep.after = sweep.leaves + 1, math.max(sweep.after, till + 1)
    else
      out[#out + 1] = reference
    end
  end
  return out
end

-- Folds some of a tree into which the sorted rows `added` have been merged. Returns its new top.
local function fold(tree, top, added)
  local swept = time_field(tree, 'swept')
  for _, row in ipairs(added) do
    -- An arrival of 0 is that of an event just taken out of a fold, and a mark's is below it.
    if row.arrival > 0 then swept = math.min(swept, row.time) end
  end
  local sweep = { from = swept, after = swept, leaves = 0, rows = {} }
  if call('EXISTS', tree .. ':filling') == 0 then top = take_leaves(tree, top, sweep) end
  local rows = {}
  for _, row in ipairs(tidy(sweep.rows)) do
    if row.fold or row.state or row.arrival < 0 then
      rows[#rows + 1] = row
    elseif row.value == row.value then
      rows[#rows + 1] = fold_row(summary_of(row))
    end
  end
  if sweep.leaves > 0 then
    rows = sort_by_time(tidy(rows))
    top = top[1] and merge(tree, top, rows) or store(tree, nil, rows, true, {})
    call('HSET', tree, 'folded', string.format('%d', math.max(sweep.after, time_field(tree, 'folded'))))
  end
  call('HSET', tree, 'swept', string.format('%d', sweep.after))
  return top
end

local function leaf_at(tree, time)
  local found = { 'root' }
  repeat
    for n, child in ipairs(children_of(tree, found[NODE])) do
      if n == 1 or child[FROM] <= time then found = child end
    end
  until found[IS_LEAF]
  return found[NODE]
end

-- A function that says whether a time lies among a fold's events.
local function folded_times(tree)
  local before, folds = time_field(tree, 'folded'), {}
  return function(time)
    if time >= before then return false end
    local start = step_of(time)
    if folds[start] == nil then
      folds[start] = false
      for _, row in ipairs(rows_of_leaf(tree, leaf_at(tree, start), {})) do
        if row.fold and row.time == start then folds[start] = row.fold end
      end
    end
    return folds[start] and folds[start][FIRST] <= time and time <= folds[start][LAST]
  end
end

-- The same for rows that are being added, which it counts.
local function counting(is_folded)
  return function(time)
    local is_taken = is_folded(time)
    if is_taken then taken_for_folded = taken_for_folded + 1 end
    return is_taken
  end
end

-- Adds to a tail's rows what takes each folded event that gets a mark out of its fold.
local function unfold(tree, rows, marks)
  local is_folded, values, has_row = folded_times(tree), {}, {}
  for _, row in ipairs(rows) do has_row[sub(row.bytes, 1, 16)] = true end
  for _, mark in ipairs(marks) do
    local name = sub(mark.bytes, 1, 16)
    local value = values[name]
    if mark.arrival == -1 then
      values[name] = mark.value
    elseif value == value and not has_row[name] and is_folded(mark.time) then
      has_row[name] = true
      if not find(call('HGET', tree, leaf_at(tree, mark.time)), name, 1, true) then
        decode(name .. pack('<dd', value, 0), 1, rows)
        local less = summary_of(rows[#rows])
        less[COUNT] = -1
        for n = 7, 14 do less[n] = -less[n] end
        rows[#rows + 1] = fold_row(less)
      end
    end
  end
end
