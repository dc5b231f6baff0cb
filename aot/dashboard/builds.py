"""Validate a build's stored record, and parse it for display."""

import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, convert

from aot.base.redaction import redact
from aot.errors import IntegrityError
from aot.model.labels import spell_point
from aot.store import Store
from aot.store.build_logs import HEARTBEAT_SECONDS, log_key, read_log
from aot.store.tags import check_tag

ENDED = ("succeeded", "failed", "interrupted")
# `lost` is never stored: it is a running build whose record is no longer being updated.
STATES = ("running", *ENDED, "lost")
SLOWEST = 10
BUILD_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")

_FRAME = re.compile(r"(?!\w+Error: ).*(\.py|>):\d+:( |$)")
# A compiler's own diagnostic says more than the exception that carries it.
_ERRORS = re.compile(r"\b(error(\[\w+])?|fatal)\s*:"), re.compile(r"(Error|Exception)\b")
_SILENCE_SECONDS = 4 * HEARTBEAT_SECONDS
# Version 0.1.0 wrote a record only at a build's start and end.
_OLD_SILENCE_SECONDS = 6 * 3600

# The upper bound also rejects NaN, and times that are too large to format as a date.
Seconds = Annotated[float, Meta(ge=0, lt=2**36)]
Count = Annotated[int, Meta(ge=0, lt=2**36)]
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]


@dataclass(frozen=True, slots=True)
class CompileRow:
    kernel: str
    arch: str
    labels: str
    seconds: Seconds
    worker: str | None
    why: tuple[str, ...]
    log: str | None  # None unless the compile failed


@dataclass(frozen=True, slots=True)
class Build:
    """The summary of a record, which the dashboard keeps in memory for every build."""

    id: str
    state: str
    tag: str
    release: Digest | None
    started: Seconds
    seconds: Seconds
    variants: Count
    compiled: Count
    failed: Count
    cached: Count | None  # None if the build did not get far enough to know
    compile_seconds: Seconds
    saved_seconds: Seconds | None  # None if it was not recorded
    reasons: tuple[tuple[str, Count], ...]
    slowest: tuple[CompileRow, ...]
    cause: str | None  # why it failed, in one line


@dataclass(frozen=True)
class VerifyCounts:
    """The result of `aot build --verify`. If it failed, only this names the release."""

    release: Digest
    verified: Count
    unverified: Count
    failed: Count


@dataclass(frozen=True)
class BuildDetails:
    build: Build
    toolchain: str
    error: str | None
    warnings: list[str]
    workers: dict[str, Count]
    compiles: list[CompileRow]  # failures first, then the slowest
    verification: VerifyCounts | None


def read_build(store: Store, key: str) -> Build | None:
    details = read_details(store, key)
    return details.build if details else None


def read_details(store: Store, key: str) -> BuildDetails | None:
    """Return the record at `key`, or None. A malformed record raises `IntegrityError`."""
    if (data := read_log(store, key)) is None:
        return None
    # msgspec's ValidationError is a ValueError.
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        details = _parse(data)
        build = details.build
        named = log_key(build.id) == key and BUILD_ID.fullmatch(build.id)
        if named and build.state in STATES and (build.cached or 0) <= build.variants:
            return details
    raise IntegrityError(f"{key} is damaged: it is not a valid build record.")


def _parse(data: dict[str, Any]) -> BuildDetails:
    """Add the derived fields and those that older records lack, and let msgspec check them all."""
    rows = [
        {**row, "labels": spell_point(row["labels"]), "log": row["error"] and redact(row["error"])}
        for row in data["compiles"]
    ]
    compiles = convert(rows, list[CompileRow])
    failures = [item for item in compiles if item.log is not None]
    passed = [item for item in compiles if item.log is None]
    error = data["error"] and redact(data["error"])
    reasons = data.get("reasons") or Counter(why for item in compiles for why in item.why)
    build = {
        "compile_seconds": sum(item.seconds for item in compiles),
        "saved_seconds": None,
        **data,
        "tag": check_tag(data["tag"]),
        "reasons": list(reasons.items()),
        "slowest": sorted(passed, key=lambda item: -item.seconds)[:SLOWEST],
        "cause": _headline(error or (failures[0].log if failures else None)),
    }
    if data["state"] == "running":
        silence = _SILENCE_SECONDS if "updated" in data else _OLD_SILENCE_SECONDS
        updated = convert(data.get("updated", data["started"]), Seconds)
        build["state"] = "lost" if time.time() > updated + silence else "running"
        build["seconds"] = max(0.0, updated - data["started"])
    derived = {"build": build, "error": error, "compiles": failures + passed}
    derived["warnings"] = [redact(text) for text in data["warnings"]]
    return convert({"verification": None, **data, **derived}, BuildDetails)


def _headline(log: str | None) -> str | None:
    """Pick the line that names the error, and not a line of the source that raised it."""
    text = (log or "").partition("\ncompiler output:")[0]
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    lines = [line for line in lines if not _FRAME.match(line)] or lines
    named = (line for error in _ERRORS for line in lines if error.search(line))
    return next(named, lines[0])[:200] if lines else None
