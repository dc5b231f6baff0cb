"""Count hits and misses for `stats`, the report file, metrics and the summary at exit."""

import fcntl
import json
import os
import sys
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from aot.runtime.locks import lock

FORMAT = 1
_MOST_NOTES = 1000


@dataclass(frozen=True)
class Note:
    kernel: str
    reason: str


@dataclass
class Counts:
    direct_hits: int = 0
    traced_hits: int = 0
    compiles: int = 0
    unanswered: int = 0  # of the compiles, those for which a store or the disk could not be read
    bypasses: int = 0  # compiles that cannot be cached
    probe_compiles: int = 0  # of the DSL's own HardwareInfo kernel
    mismatches: int = 0  # direct entries that a trace contradicted
    seconds_saved: float = 0.0
    misses: list[Note] = field(default_factory=list)
    traced: list[Note] = field(default_factory=list)  # why each traced hit needed its trace
    bypassed: list[Note] = field(default_factory=list)

    @classmethod
    def of_bypass(cls, kernel: str, reason: str) -> "Counts":
        return cls(bypasses=1, bypassed=[Note(kernel, reason)])

    def add(self, other: "Counts") -> None:
        for name, value in vars(other).items():
            total = getattr(self, name) + value
            setattr(self, name, total[:_MOST_NOTES] if isinstance(total, list) else total)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Counts":
        values = [data.get(one.name, 0) for one in fields(cls)]
        return cls(*([Note(**n) for n in one] if type(one) is list else one for one in values))  # type: ignore[arg-type]


_totals = [Counts()]
os.register_at_fork(after_in_child=lambda: _totals.__setitem__(0, Counts()))


def of_this_process() -> dict[str, Any]:
    with lock("jit statistics"):
        return _totals[0].to_json()


def add(counts: Counts) -> None:
    with lock("jit statistics"):
        _totals[0].add(counts)


def start_report(path: str) -> None:
    with open(path, "w") as file:
        json.dump(Counts().to_json(), file, indent=2)


def add_to_report(path: str, counts: Counts) -> None:
    """Each event is added as it happens, so the report also covers processes that are killed."""
    with lock("jit statistics"), open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        text = file.read()
        total = Counts.from_json(json.loads(text)) if text else Counts()
        total.add(counts)
        file.seek(0)
        file.write(json.dumps(total.to_json(), indent=2))
        file.truncate()


def add_to_metrics(url: str, kernel: str, counts: Counts, seconds: float) -> None:
    """`counts` are those of one request, which took `seconds`."""
    from aot.metrics.reporter import count_compile

    values = {name: value for name, value in vars(counts).items() if type(value) is int}
    values["milliseconds_saved"] = round(counts.seconds_saved * 1000)
    values["milliseconds_spent"] = round(seconds * 1000) * counts.compiles
    is_served = counts.direct_hits or counts.traced_hits or counts.compiles
    count_compile(url, kernel if is_served else None, values)


def print_summary() -> None:
    total = _totals[0]
    if total == Counts():
        return
    rare = {name: getattr(total, name) for name in ("unanswered", "bypasses", "mismatches")}
    notable = "".join(f"{name} {count}, " for name, count in rare.items() if count)
    print(
        f"aot.jit: hits {total.direct_hits + total.traced_hits} ({total.direct_hits} direct), "
        f"misses {total.compiles - total.unanswered}, {notable}saved {total.seconds_saved:.1f} s",
        file=sys.stderr,
    )
