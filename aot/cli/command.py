"""What every subcommand returns."""

from typing import Any, NamedTuple


class Report(NamedTuple):
    data: dict[str, Any]  # for --json
    text: str
    status: int = 0


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
