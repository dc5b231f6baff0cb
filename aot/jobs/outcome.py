"""Read a compile's result, and describe a failure in terms of the user's own files."""

import json
import os
import re
import signal
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aot.inputs.probes import STAGED, Probe
from aot.jobs.forkserver import CompileLimits
from aot.jobs.process import read_tail, signal_name
from aot.jobs.staging import scratch_advice

# A placeholder in messages for the sources' folder. Only the client knows its real path.
SOURCES = "<sources>/"

_ANSI = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~])?")
_STACK_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.M)
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")
# tvm-ffi prints every native frame of a crash, and only the innermost few are useful.
_NATIVE_STACK = re.compile(
    r'((?:  File ".*", line \d+, in .*\n){5})(?:  File ".*", line \d+, in .*\n?)+'
)
_MAX_TEXT = 6000
_MAX_FRAMES = 6


@dataclass(frozen=True)
class CompileResult:
    error: str | None = None
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)
    worker: str | None = None
    cached: bool = False  # another build had stored it in the meantime
    source_lost: bool = False  # the store lacked a source, which the client can write again
    # An input that the compile looked for and did not find, so that the client can name the fix.
    missing_module: str | None = None
    missing_file: str | None = None
    probes: list[Probe] = field(default_factory=list)


def read_outcome(folder: Path, ended: dict[str, Any], limits: CompileLimits) -> CompileResult:
    result: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        result = json.loads((folder / "result.json").read_bytes())
    if ended["status"] == 0 and "warnings" in result:
        return CompileResult(None, ended["seconds"], result["warnings"], probes=result["probes"])

    staged = f"{folder}/{STAGED}/"
    if "error" not in result:
        result = {"error": _describe_exit(ended, limits), "frames": _dumped_frames(folder)}
    parts = [*_own_lines(result.get("frames", ()), staged), result["error"][:_MAX_TEXT]]
    module = result.get("module")
    if found_at := result.get("found_at"):
        parts.append(
            f"{module} is at {found_at}, outside the cache key. If it is an installed package, "
            f"add `packages: [{str(module).partition('.')[0]}]` to the manifest. If it is your "
            f"own, add `sources: [<relative:{found_at}>]`, and find it relative to `__file__`."
        )
    if name := result.get("distribution"):
        parts.append(
            "A library sees only the distributions in the cache key. "
            f"If this one is installed, add `packages: [{name}]` to the manifest."
        )
    if output := _NATIVE_STACK.sub(r"\1", read_tail(folder / "log"))[-_MAX_TEXT:].strip():
        parts.append(f"compiler output:\n{output}")
    text = _ANSI.sub("", "\n".join(parts)).replace(staged, SOURCES)
    file = result.get("file")
    return CompileResult(
        error=text.encode(errors="replace").decode(),
        seconds=ended["seconds"],
        missing_module=None if found_at else module,
        missing_file=file and os.path.relpath(file, staged),
        probes=result.get("probes", []),
    )


def _describe_exit(ended: dict[str, Any], limits: CompileLimits) -> str:
    if ended["exceeded"] == "time":
        return (
            f"the compile timed out after {limits.seconds:g} s. If it needs more, raise --timeout."
        )
    if ended["exceeded"] == "memory":
        return (
            f"the compile used over {limits.memory_gib:g} GiB of memory. "
            "If it needs more, raise --memory-limit."
        )
    status = ended["status"]
    if status == os.EX_IOERR:
        return f"the compile could not write a file. {scratch_advice()}"
    if status >= 0:
        return f"the compile exited with status {status} before it finished."
    name = signal_name(status)
    if status == -signal.SIGKILL:
        return f"the compile was killed by {name}, perhaps for memory. Try fewer --jobs."
    return f"the compile crashed with {name}."


def _dumped_frames(folder: Path) -> list[tuple[str, int]]:
    def unescape(path: str) -> str:
        return _ESCAPE.sub(lambda match: chr(int(match[0][2:], 16)), path)

    frames = _STACK_FRAME.findall(read_tail(folder / "stack"))
    return [(unescape(path), int(line)) for path, line in reversed(frames)]


def _own_lines(frames: Any, staged: str) -> list[str]:
    """The frames in the user's files, outermost first. If there are none, the innermost frame."""
    places = list(dict.fromkeys((path, line or 0) for path, line in frames))
    lines = []
    for path, line in [p for p in places if p[0].startswith(staged)][-_MAX_FRAMES:] or places[-1:]:
        source = ""
        with suppress(OSError, IndexError):
            source = Path(path).read_bytes().splitlines()[line - 1].decode(errors="replace")
        lines.append(f"{path}:{line}: {source.strip()}")
    return lines
