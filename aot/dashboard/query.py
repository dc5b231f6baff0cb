"""Parse a page's query string. It holds all of the page's state, so any link can be shared."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, NamedTuple, TypeVar

from aot.dashboard.builds import STATES
from aot.errors import UsageError

T = TypeVar("T")


class Window(NamedTuple):
    seconds: int
    step: int
    words: str

    def starts(self, now: float) -> list[int]:
        """Return the start time of each step, up to the step that contains `now`."""
        end = (int(now) // self.step + 1) * self.step
        return list(range(end - self.seconds, end, self.step))


WINDOWS = {
    "1h": Window(3600, 60, "the last hour"),
    "24h": Window(86400, 900, "the last 24 hours"),
    "7d": Window(7 * 86400, 7200, "the last 7 days"),
    "30d": Window(30 * 86400, 6 * 3600, "the last 30 days"),
}
_CHOICES: dict[str, Sequence[str]] = {
    "window": list(WINDOWS),
    "theme": ("light", "dark"),
    "live": ("off",),
    "state": STATES,
    "show": ("launched", "unlaunched", "verified", "unverified", "failed"),
}


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: Sequence[T]
    number: int
    pages: int
    total: int


@dataclass(frozen=True)
class Query:
    window: str = "24h"
    page: int = 1
    tags_page: int = 1
    grid_page: int = 1
    recorded_page: int = 1
    inputs_page: int = 1
    late_page: int = 1
    missed_page: int = 1
    theme: str | None = None
    live: str | None = None
    state: str | None = None
    tag: str | None = None
    kernel: str | None = None
    arch: str | None = None
    platform: str | None = None
    show: str | None = None
    find: str | None = None
    old: str | None = None
    new: str | None = None

    @classmethod
    def parse(cls, args: Mapping[str, str]) -> "Query":
        given: dict[str, Any] = {f.name: args[f.name] for f in fields(cls) if args.get(f.name)}
        for name, choices in _CHOICES.items():
            if given.get(name, choices[0]) not in choices:
                raise UsageError(f"{name} is {given[name]!r}. Choose from: {', '.join(choices)}.")
        for name in [name for name in given if name.endswith("page")]:
            if not re.fullmatch(r"[1-9][0-9]{0,8}", given[name]):
                raise UsageError(f"{name} is {given[name]!r}. Give a number from 1.")
            given[name] = int(given[name])
        return cls(**given)

    @property
    def span(self) -> Window:
        return WINDOWS[self.window]

    def finds(self, *texts: str) -> bool:
        """Whether each word of `find` is in one of `texts`."""
        whole = " ".join(texts).lower()
        return all(word in whole for word in (self.find or "").lower().split())

    def paged(self, rows: Sequence[T], size: int, number: int | None = None) -> Page[T]:
        """Return one page of `rows`. A number past the end, as in an old link, gives the last."""
        pages = max(1, math.ceil(len(rows) / size))
        number = min(number or self.page, pages)
        return Page(rows[(number - 1) * size : number * size], number, pages, len(rows))
