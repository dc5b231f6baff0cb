"""Keep in Redis which compiles programs asked a release for, and a record of each that it lacked.

Keys, after the project's prefix. KIND is `served` or `late`.

    compiles:KIND        sorted set: release keys, by when they were last seen
    compile:KIND:KEY     hash: kernel, count, release, and for a late compile its reason and record
    evicted              hash: for `KIND compiles`, when an evicted key was last seen
    totals               hash: `jit:late_compiles` counts every late compile
"""

import functools
from dataclasses import dataclass

from aot.errors import IntegrityError
from aot.metrics.connection import Connection, connect
from aot.metrics.report import RETENTION
from aot.model.digests import is_digest
from aot.model.record import Record, merge

MOST_KEYS = {"served": 20_000, "late": 1000}
_MOST_RECORD_BYTES = 1 << 20
_FIELDS = "kernel", "count", "reason", "release"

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


@dataclass(frozen=True)
class AskedCompile:
    key: str  # the release key
    kernel: str
    count: int  # how often it was asked for, which is usually once in a process
    reason: str  # why the release lacked it. Empty if it was served
    release: str | None  # the one that was asked last, if the process said
    last_seen: float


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


def read(connection: Connection, kind: str, since: float) -> list[AskedCompile]:
    """The "served" or "late" compiles since a time on Redis's clock, the most frequent first."""
    prefix = connection.prefix
    with connection.asking() as redis:
        seen = redis.zrangebyscore(f"{prefix}compiles:{kind}", since, "+inf", withscores=True)
        pipeline = redis.pipeline(transaction=False)
        for key, _ in seen:
            pipeline.hmget(f"{prefix}compile:{kind}:{_text(key)}", *_FIELDS)
        hashes = pipeline.execute()
    found = []
    for (key, last_seen), values in zip(seen, hashes, strict=True):
        kernel, count, reason, release = map(_text, values)
        if kernel and count.isdecimal() and last_seen < 2**37:
            known = release if is_digest(release) else None
            found.append(AskedCompile(_text(key), kernel, int(count), reason, known, last_seen))
    return sorted(found, key=lambda one: (-one.count, one.kernel, one.key))


def record_of(connection: Connection, late: list[AskedCompile]) -> Record:
    """One record of these late compiles. It lists as skipped those that Redis has none for."""
    records = []
    for one in late:
        with connection.asking() as redis:
            data = redis.hget(f"{connection.prefix}compile:late:{one.key}", "record")
        try:
            records.append(Record.decode(data or b"", f"the record of {one.kernel}"))
        except IntegrityError:
            reason = "its record was too large for Redis, or is damaged. Record it with `aot run`"
            records.append(Record(skipped=[[one.kernel, reason]]))
    return merge(records)


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")
