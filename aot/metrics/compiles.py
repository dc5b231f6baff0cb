"""Keep in Redis which compiles programs asked a release for, and a record of each that it lacked.

Keys, after the project's prefix. KIND is `served` or `late`.

    compiles:KIND        sorted set: release keys, by when they were last seen
    compile:KIND:KEY     hash: kernel, count, release, and for a late compile its reason and record
    evicted              hash: for `KIND compiles`, when an evicted key was last seen
    totals               hash: `jit:late_compiles` counts every late compile
"""

import functools
from collections.abc import Mapping

from aot.errors import IntegrityError
from aot.metrics.connection import Connection, connect
from aot.metrics.report import RETENTION
from aot.model.record import Record, merge

MOST_KEYS = {"served": 20_000, "late": 1000}
_MOST_RECORD_BYTES = 1 << 20

_SCRIPT = """
local prefix, kind, key, limit, retention = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local keys, item = prefix .. 'compiles:' .. kind, prefix .. 'compile:' .. kind .. ':'
redis.call('HSET', item .. key, 'kernel', ARGV[6], 'reason', ARGV[7], 'record', ARGV[8])
redis.call('HSET', item .. key, 'release', ARGV[9])
redis.call('HINCRBY', item .. key, 'count', 1)
if kind == 'late' then redis.pcall('HINCRBY', prefix .. 'totals', 'jit:late_compiles', 1) end
local clock = redis.call('TIME')
redis.call('ZADD', keys, clock[1] + clock[2] / 1e6, key)
if redis.call('ZCARD', keys) > tonumber(limit) then
  local oldest = redis.call('ZPOPMIN', keys)
  redis.call('DEL', item .. oldest[1])
  redis.call('HSET', prefix .. 'evicted', kind .. ' compiles', oldest[2])
end
for _, name in ipairs({keys, item .. key, prefix .. 'evicted', prefix .. 'totals'}) do
  redis.call('EXPIRE', name, retention)
end
"""


_connection = functools.cache(connect)


def report(
    url: str,
    key: str,
    kernel: str,
    reason: str = "",
    record: Record | None = None,
    release: str = "",
) -> None:
    """Count a compile as served by `release`, or with a `reason` as late. Raises `MetricsError`."""
    connection, kind = _connection(url), "late" if reason else "served"
    data = record.encode() if record else b""
    fields = kernel, reason, data if len(data) <= _MOST_RECORD_BYTES else b"", release
    with connection.asking() as redis:
        script = redis.register_script(_SCRIPT)
        script(args=[connection.prefix, kind, key, MOST_KEYS[kind], RETENTION, *fields])


def record_of(connection: Connection, late: Mapping[str, str]) -> Record:
    """One record of these late compiles, which are kernels' names by their keys.

    It lists as skipped those that Redis has no record for.
    """
    records = []
    for key, kernel in late.items():
        with connection.asking() as redis:
            data = redis.hget(f"{connection.prefix}compile:late:{key}", "record")
        try:
            records.append(Record.decode(data or b"", f"the record of {kernel}"))
        except IntegrityError:
            reason = "its record was too large for Redis, or is damaged. Record it with `aot run`"
            records.append(Record(skipped=[[kernel, reason]]))
    return merge(records)
