"""The Lua script that adds a report, atomically and at most once.

Keys, after the project's prefix. Each expires when nothing has renewed it for the retention.

    totals                  hash: the fleet's sums
    kernels                 set of names; `kernel:NAME` is a hash of that kernel's sums
    series:STEP:START       hash: the sums of one step of time
    jit-kernels             sorted set of `COMPILER<tab>KERNEL`, by when each was last seen
    jit-kernel:NAME         hash: that kernel's sums
    jit-series:STEP:START   hash: each such kernel's sums in one step of time, as `SUM:NAME`
    compiles:KIND           sorted set: keys by when they were last `served`, `late` or `missed`
    compile:KIND:KEY        hash: compiler, kernel, count, reason, record, and the latest releases
    hits, misses            sorted sets: patterns' keys by when they were last seen
    pattern:KEY             hash: pattern, count, born, partial, example
    calls:KEY               set: the pattern's distinct calls
    evicted                 hash: for each of those sets, when an evicted member was last seen
    deployments             sorted set of JSON records, by when they were last seen
    processes:KEY           sorted set: a deployment's processes by the end of their lease
    reporters, sequences    sorted set and hash: each process's last report
"""

SCRIPT = """
local report = cjson.decode(ARGV[1])
local prefix, limits, retention = report.prefix, report.limits, report.retention
local clock = redis.call('TIME')
local now = report.at or clock[1] + clock[2] / 1e6

-- A script that fails is not undone, so a key that something else spoiled must not stop it.
local function try(command, key, ...)
  local reply = redis.pcall(command, prefix .. key, ...)
  if type(reply) == 'table' and reply.err then return nil end
  return reply
end

local function add(key, increments, seconds)
  for name, count in pairs(increments) do
    if not try('HINCRBY', key, name, count) and not try('HSET', key, name, count) then
      try('DEL', key)
      try('HSET', key, name, count)
    end
  end
  try('EXPIRE', key, seconds or retention)
end

-- Note when `member` was seen, then evict members that are too old or over the limit.
local function touch(key, member, score, limit, forget)
  if not try('ZADD', key, score, member) then
    try('DEL', key)
    try('ZADD', key, score, member)
  end
  try('EXPIRE', key, retention)
  for _ = 1, 8 do
    local oldest = try('ZRANGE', key, 0, 0, 'WITHSCORES')
    local stale = oldest[1] and tonumber(oldest[2]) < now - retention
    if not stale and try('ZCARD', key) <= limit then break end
    try('ZREM', key, oldest[1])
    forget(oldest[1], oldest[2], stale)
  end
end

local function record(item)
  local pattern, calls = 'pattern:' .. item.key, 'calls:' .. item.key
  add(pattern, {count = item.count})
  try('HSET', pattern, 'pattern', item.pattern)
  try('HSETNX', pattern, 'born', clock[1] .. '.' .. clock[2])
  if item.kind == 'misses' and item.calls[1] then
    try('HSETNX', pattern, 'example', item.calls[1])
  end
  local partial = item.partial
  for _, call in ipairs(item.calls) do
    if (try('SCARD', calls) or limits.calls) < limits.calls then
      try('SADD', calls, call)
    elseif try('SISMEMBER', calls, call) ~= 1 then
      partial = true
    end
  end
  try('EXPIRE', calls, retention)
  if partial then try('HSET', pattern, 'partial', 1) end
  touch(item.kind, item.key, now, limits[item.kind], function(key, seen, stale)
    try('DEL', 'pattern:' .. key)
    try('DEL', 'calls:' .. key)
    if stale then return end
    add('totals', {dropped = 1})
    try('HSET', 'evicted', item.kind, seen)
    try('EXPIRE', 'evicted', retention)
  end)
end

local function add_request(item)
  local name = 'compile:' .. item.kind .. ':'
  add(name .. item.key, {count = '1'})
  -- Tags may name different releases that all lack it, so the latest six digests are kept.
  local releases = item.release
  for other in string.gmatch(try('HGET', name .. item.key, 'release') or '', '%x+') do
    if other ~= item.release and #releases < 5 * 65 then releases = releases .. ' ' .. other end
  end
  try('HSET', name .. item.key, 'kernel', item.kernel, 'release', releases,
    'compiler', item.compiler, 'reason', item.reason, 'record', item.record)
  local limit = limits[item.kind .. '_compiles']
  touch('compiles:' .. item.kind, item.key, now, limit, function(key, seen, stale)
    try('DEL', name .. key)
    if stale then return end
    try('HSET', 'evicted', item.kind .. ' compiles', seen)
    try('EXPIRE', 'evicted', retention)
  end)
end

local function step_key(name, step)
  return string.format('%s:%d:%d', name, step[1], math.floor(now / step[1]) * step[1])
end

local function add_costs(name, costs)
  add('jit-kernel:' .. name, costs)
  touch('jit-kernels', name, now, limits.drop_in_kernels, function(other, _, stale)
    try('DEL', 'jit-kernel:' .. other)
    if not stale then add('totals', {dropped = 1}) end
  end)
  local fields = {}
  for sum, count in pairs(costs) do fields[sum .. ':' .. name] = count end
  for _, step in ipairs(report.steps) do
    local key = step_key('jit-series', step)
    -- A kernel has about five sums.
    if (try('HLEN', key) or 0) < 5 * limits.drop_in_kernels then
      add(key, fields, step[2] + step[1])
    end
  end
end

if (tonumber(try('HGET', 'sequences', report.process) or 0) or 0) < report.sequence then
  if not try('HLEN', 'sequences') then try('DEL', 'sequences') end
  -- Not `try`: a Redis that is full or read-only refuses this, and the report is sent again.
  redis.call('HSET', prefix .. 'sequences', report.process, report.sequence)
  try('EXPIRE', 'sequences', retention)
  touch('reporters', report.process, now, limits.processes, function(process)
    try('HDEL', 'sequences', process)
  end)

  add('totals', report.sums)
  for _, step in ipairs(report.steps) do
    add(step_key('series', step), report.sums, step[2] + step[1])
  end
  for name, costs in pairs(report.costs) do add_costs(name, costs) end
  for name, counts in pairs(report.kernels) do
    local room = (try('SCARD', 'kernels') or 0) < limits.kernels
    if room or try('SISMEMBER', 'kernels', name) == 1 then
      try('SADD', 'kernels', name)
      try('EXPIRE', 'kernels', retention)
      add('kernel:' .. name, counts)
    else
      add('totals', {dropped = 1})
      local other = try('SRANDMEMBER', 'kernels')
      if try('EXISTS', 'kernel:' .. other) == 0 then try('SREM', 'kernels', other) end
    end
  end
  for _, item in ipairs(report.activity) do record(item) end
  for _, item in ipairs(report.requests) do add_request(item) end
  for _, deployment in ipairs(report.stopped) do
    try('ZREM', 'processes:' .. deployment[1], report.process)
    touch('deployments', deployment[2], now, limits.deployments, function() end)
  end
  for _, deployment in ipairs(report.running) do
    local key = 'processes:' .. deployment[1]
    try('ZREMRANGEBYSCORE', key, '-inf', now)
    touch(key, report.process, now + report.lease, limits.processes, function() end)
    try('EXPIRE', key, math.ceil(report.lease) + 3600)
    touch('deployments', deployment[2], now, limits.deployments, function() end)
  end
end

local marks = {}
for i, item in ipairs(report.activity) do
  marks[i] = try('HGET', 'pattern:' .. item.key, 'born') or ''
end
return marks
"""
