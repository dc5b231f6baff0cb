"""The window of time that a command looks at."""

import re

from aot.errors import UsageError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_window(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.strip().lower())
    if not match:
        raise UsageError(f"--since is {text!r}. Write an age such as 30m, 12h or 7d.")
    return float(match[1]) * _UNITS[match[2]]
