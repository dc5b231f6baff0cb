"""Every error that the package raises on purpose."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class AotError(Exception):
    """The base of all of this package's errors."""


class UsageError(AotError, ValueError):
    """An option or setting is wrong."""


class Problem(NamedTuple):
    """One fault in a manifest."""

    file: str
    line: int
    field: str
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (place, self.field, self.message) if part)


class ManifestError(AotError):
    """Manifests are invalid. `problems` holds every fault that was found."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = tuple(problems)


class BuildError(AotError):
    """A build failed. `result` is its report, if it got as far as compiling."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class StoreError(AotError):
    """The store could not be asked, or refused to answer."""


class UnreachableError(StoreError):
    """The store gave no answer at all, as opposed to a refusal."""


class NotFoundError(AotError):
    """The store or release was asked, and the thing is absent."""


class IntegrityError(AotError):
    """Stored bytes do not match their digest."""


class CompatibilityError(AotError):
    """This machine or installation lacks something that a release needs."""


class NoVariantError(AotError):
    """No variant accepts a call. Nothing was launched."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the likely one, or else the valid ones."""
    import difflib

    known = list(choices)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    if not known:
        return "There are none."
    return f"Choose from: {', '.join(known[:30])}{', ...' if len(known) > 30 else ''}."
