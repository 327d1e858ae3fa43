-- A busy entity's tree: a hash of nodes, ordered by time. A part of `windows.lua`.
--
-- A leaf holds rows. An inner node holds references to its children, each with summaries of
-- all that is below it, so a read opens only the nodes that a window's edge falls in.
--   inner   A byte that counts the children, six doubles for each, then all their summaries.
--           The doubles: the node (negative for a leaf), its first and last time, its newest
--           arrival, when its latest mark became known, and where its summaries end.
-- A leaf's folds, if it has any, are summaries in the field 'f' .. node.

local LEAF_ROWS, CHILDREN = 48, 8
local NODE, IS_LEAF, FROM, UNTIL, NEWEST, SETTLED, SUMMARIES = 1, 2, 3, 4, 5, 6, 7
local REFERENCE, REFERENCE_FORMAT = 48, '<dddddd'

-- Writing the tree.

local function store_leaf(tree, node, rows, first, last)
  local totals, newest, settled, till, folds = {}, -1, -1, rows[last].time, {}
  for n = first, last do
    local row = rows[n]
    if row.fold then
      folds[#folds + 1], till = packed({ [0] = row.fold }), math.max(till, row.fold[LAST])
      absorb(totals, row.fold)
    elseif row.arrival < 0 then
      settled = math.max(settled, row.value)
    else
      newest = math.max(newest, row.arrival)
      if row.value == row.value then absorb(totals, summary_of(row)) end
    end
  end
  call('HSET', tree, node, encode(rows, first, last))
  if folds[1] then
    call('HSET', tree, 'f' .. node, table.concat(folds))
  elseif job.step then
    call('HDEL', tree, 'f' .. node)
  end
  return { node, true, rows[first].time, till, newest, settled, packed(totals) }
end

local function folds_of(tree, node)
  return job.step and call('HGET', tree, 'f' .. node) or nil
end

local function rows_of_leaf(tree, node, rows)
  local folds = folds_of(tree, node) or ''
  for at = 1, #folds, SUMMARY do rows[#rows + 1] = fold_row({ unpack_row(SUMMARY_FORMAT, folds, at) }) end
  return decode(call('HGET', tree, node), 1, rows)
end

local function put_children(tree, node, children)
  local heads, summaries, ends = {}, {}, 1 + #children * REFERENCE
  for n, child in ipairs(children) do
    summaries[n], ends = child[SUMMARIES], ends + #child[SUMMARIES]
    local signed = child[IS_LEAF] and -child[NODE] or child[NODE]
    heads[n] = pack(REFERENCE_FORMAT, signed, child[FROM], child[UNTIL], child[NEWEST], child[SETTLED], ends)
  end
  call('HSET', tree, node, string.char(#children) .. table.concat(heads) .. table.concat(summaries))
end

local function children_of(tree, node)
  local blob, children = call('HGET', tree, node), {}
  local start = 2 + byte(blob) * REFERENCE
  for n = 1, byte(blob) do
    local signed, from, till, newest, settled, ends = unpack_row(REFERENCE_FORMAT, blob, 2 + (n - 1) * REFERENCE)
    children[n] = { math.abs(signed), signed < 0, from, till, newest, settled, sub(blob, start, ends) }
    start = ends + 1
  end
  return children
end

local function store_inner(tree, node, references, first, last)
  local children, totals, newest, settled, till = {}, {}, -1, -1, -1
  for n = first, last do
    local child = references[n]
    children[#children + 1], till = child, math.max(till, child[UNTIL])
    newest, settled = math.max(newest, child[NEWEST]), math.max(settled, child[SETTLED])
    for at = 1, #child[SUMMARIES], SUMMARY do
      absorb(totals, { unpack_row(SUMMARY_FORMAT, child[SUMMARIES], at) })
    end
  end
  put_children(tree, node, children)
  return { node, false, references[first][FROM], till, newest, settled, packed(totals) }
end

-- Stores rows or references as nodes of about `size`, reusing `node`, and adds theirs to `out`.
local function store(tree, node, items, is_leaf, out)
  local size, first = is_leaf and LEAF_ROWS or CHILDREN, 1
  if #items == 0 and node then call('HDEL', tree, node, 'f' .. node) end
  while first <= #items do
    local last = #items - first < size * 1.5 and #items or first + size - 1
    -- Rows with one time share a leaf, which keeps marks with their events.
    while is_leaf and last < #items and items[last + 1].time == items[last].time do last = last + 1 end
    node = node or call('HINCRBY', tree, 'nodes', 1)
    out[#out + 1] = (is_leaf and store_leaf or store_inner)(tree, node, items, first, last)
    first, node = last + 1, nil
  end
  return out
end

-- Merges sorted rows into sibling nodes, and returns the references that replace theirs.
local function merge(tree, references, rows)
  local out, taken = {}, 0
  for n, reference in ipairs(references) do
    local own, following, node = {}, references[n + 1], reference[NODE]
    while rows[taken + 1] and (not following or rows[taken + 1].time < following[FROM]) do
      taken = taken + 1
      own[#own + 1] = rows[taken]
    end
    if #own == 0 and reference[reference[IS_LEAF] and UNTIL or FROM] >= cutoff then
      out[#out + 1] = reference
    elseif reference[IS_LEAF] then
      local all = rows_of_leaf(tree, node, {})
      for _, row in ipairs(own) do all[#all + 1] = row end
      store(tree, node, sort_by_time(tidy(all)), true, out)
    else
      store(tree, node, merge(tree, children_of(tree, node), own), false, out)
    end
  end
  return out
end

-- Stores the root over these references. Returns whether the tree still has any rows.
local function put_root(tree, top)
  while #top > CHILDREN * 1.5 do top = store(tree, nil, top, false, {}) end
  if #top == 0 then
    call('DEL', tree)
    return false
  end
  put_children(tree, 'root', top)
  call('PEXPIRE', tree, job.ttl_ms)
  return true
end

-- Reading the tree.

-- The leaves and the summaries that together cover every window of the events at `times`.
local function read_tree(tree, times, spans, repeated)
  local earliest, latest, leaves, summaries = times[1], times[#times], {}, {}

  local function any_time_in(from, till)
    if till < earliest or from > latest or till < from then return false end
    local low, high = 1, #times
    while low < high do
      local middle = floor((low + high) / 2)
      if times[middle] < from then low = middle + 1 else high = middle end
    end
    return times[low] <= till
  end

  -- Nodes are visited in order of time, so one pass over the windows' edges serves them all.
  local cuts, cut, label_delay, oldest = {}, 1, job.label_delay, earliest - job.reach
  for _, back in ipairs(job.edges) do
    for n = 1, #times do cuts[#cuts + 1] = times[n] - back end
  end
  for _, time in ipairs(job.cuts) do cuts[#cuts + 1] = time end
  table.sort(cuts)
  cuts[#cuts + 1] = math.huge

  local function is_asked_for(from, till)
    for n = 1, #spans do
      if from <= tonumber(spans[n][2]) and tonumber(spans[n][1]) <= till then return true end
    end
  end

  local function visit(node)
    local blob = call('HGET', tree, node)
    local heads_end = 1 + byte(blob) * REFERENCE
    local taken, passed = heads_end, heads_end -- The summaries between these are still to be added.
    for at = 2, heads_end, REFERENCE do
      local child, from, till, newest, settled, ends = unpack_row(REFERENCE_FORMAT, blob, at)
      if from > latest then break end
      while cuts[cut] < from do cut = cut + 1 end
      if till < oldest then
        taken = ends
      elseif cuts[cut] <= till
        -- A repeated event must not see what arrived after its first delivery.
        or (repeated and newest > repeated)
        -- Summaries count the latest labels, which an earlier event must not know.
        or (label_delay and settled > earliest and any_time_in(from + label_delay, settled - 1))
        -- Where single events will be needed, a small tree is not worth a second round trip.
        or (job.compares and child < 0 and node == 'root')
        or (spans[1] and is_asked_for(from, till))
      then
        if taken < passed then summaries[#summaries + 1] = sub(blob, taken + 1, passed) end
        taken = ends
        if child < 0 then
          leaves[#leaves + 1], summaries[#summaries + 1] = call('HGET', tree, -child), folds_of(tree, -child)
        else
          visit(child)
        end
      end
      passed = ends
    end
    if taken < passed then summaries[#summaries + 1] = sub(blob, taken + 1, passed) end
  end

  visit('root')
  return table.concat(leaves), summaries -- In pieces: Lua hashes every string that it makes.
end

-- What `read_tree` gives for these rows, and which of them the tree has already, by their place.
-- A fold cannot tell, so a row among its events is taken for one of them.
local function look_up(tree, times, names, spans, is_folded)
  local counted, repeated = {}, nil
  for n = 1, is_folded and #times or 0 do counted[n] = is_folded(times[n]) end
  table.sort(times)
  local leaves, summaries = read_tree(tree, times, spans)
  for n = 1, #names do
    local found = find(leaves, names[n], 1, true)
    if found then
      counted[n], repeated = true, math.min(repeated or math.huge, (unpack_row('<d', leaves, found + 24)))
    end
  end
  if repeated and job.read then leaves, summaries = read_tree(tree, times, spans, repeated) end
  return leaves, summaries, counted
end
