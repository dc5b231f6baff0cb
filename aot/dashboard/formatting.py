"""Template filters that format numbers, times and messages."""

import math
import time
from typing import Any

from markupsafe import Markup

from aot.model.labels import spell_point

NOTHING = "\N{EN DASH}"


def number(value: float | None) -> str:
    return NOTHING if value is None else f"{value:,.0f}"


def counted(count: int, noun: str, nouns: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def percent(rate: float | None) -> str:
    """Format a rate, with enough digits that one below 1 never shows as 100%."""
    if rate is None:
        return NOTHING
    digits = 1 if rate >= 1 else min(6, max(1, math.ceil(-math.log10(100 * (1 - rate)) - 1e-9)))
    value = 100.0 if rate >= 1 else min(100 * rate, 100 - 10.0**-digits)
    return f"{value:.{digits}f}".removesuffix(".0") + "%"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    for unit, size, least in (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 1), ("ms", 1e-3, 1e-3)):
        if seconds >= least:
            value = seconds / size
            return f"{value:,.{int(value < 100)}f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1e6:.3g} µs" if seconds else "0 s"


def size(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    return f"{count / 2**20:.1f} MiB" if count >= 2**20 else f"{count / 1024:.0f} KiB"


def moment(when: float, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return time.strftime(pattern, time.gmtime(when))


def ago(when: float) -> str:
    seconds = time.time() - when
    for unit, length, least in (("d", 86400, 172800), ("h", 3600, 7200), ("min", 60, 60)):
        if seconds >= least:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def prose(message: str) -> Markup:
    """Capitalise an error message, and mark up its `commands` as code."""
    first = message.partition(" ")[0]
    text = message[0].upper() + message[1:] if first.isalpha() else message
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in parts)


_ALL = number, counted, percent, duration, size, moment, ago, prose, spell_point
FILTERS: dict[str, Any] = {one.__name__: one for one in _ALL}
