"""The exceptions that cute-aot raises."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class AotError(Exception):
    """The base class of all cute-aot errors.

    Example:
        >>> try:
        ...     aot.open("no-such-tag")
        ... except aot.AotError as error:
        ...     print(type(error).__name__)
        NotFoundError
    """

    def __reduce__(self) -> tuple[Any, ...]:
        # tvm-ffi marks an error that passes through it, and in 0.1.11 the mark has no pickle.
        state = {name: one for name, one in vars(self).items() if name != "__tvm_ffi_error__"}
        return type(self), self.args, state


class UsageError(AotError, ValueError):
    """An argument, an option or a setting is invalid.

    Example:
        >>> aot.build.build("kernels", jobs=0)
        Traceback (most recent call last):
        aot.errors.UsageError: jobs is 0...
    """


class Problem(NamedTuple):
    """One error in a manifest, with its location."""

    file: str
    line: int
    field: str
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (place, self.field, self.message) if part)


class ManifestError(AotError):
    """One or more manifests are invalid.

    Args:
        message: The text of the error.
        problems: Every error that was found, each with its `file`, `line`, `field` and
            `message`. It is kept as the attribute `problems`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("typo.yaml").write_text("kernel: typo\\narch: sm_9000\\n")
        >>> try:
        ...     aot.build.build("typo.yaml")
        ... except aot.ManifestError as error:
        ...     print([problem.line for problem in error.problems if problem.field == "arch"])
        [2]
    """

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = tuple(problems)


class BuildError(AotError):
    """A build failed, and its tag did not move.

    Args:
        message: The text of the error.
        result: The build's `BuildResult`, or None if it stopped before compiling. It is kept as
            the attribute `result`.

    Example:
        >>> try:
        ...     aot.build.build("kernels", arch="sm_80", timeout=0.001)
        ... except aot.BuildError as error:
        ...     print(error.result.failed, error.result.release)
        2 None
    """

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class StoreError(AotError):
    """The store is unreachable or denied a request, so it is unknown whether the item exists.

    Example:
        >>> aot.open("prod", store="https://kernels.example.com", offline=True)
        Traceback (most recent call last):
        aot.errors.UnreachableError: offline is set, and the tag 'prod' is not in the cache ...
    """


class UnreachableError(StoreError):
    """The store did not respond. A store that denies a request raises a plain `StoreError`."""


class NotFoundError(AotError):
    """The store has no such tag or release, or the release has no such kernel.

    Example:
        >>> aot.open("latest")["scael"]
        Traceback (most recent call last):
        aot.errors.NotFoundError: release ... has no kernel 'scael'. Did you mean 'scale'?
    """


class MissError(NotFoundError):
    """A kernel is not in the cache, and `on_miss` is "error". The message says what differs.

    If the store or the disk could not say whether it has the kernel, it is also a `StoreError`.

    Example:
        >>> issubclass(aot.jit.MissError, aot.NotFoundError)
        True
    """

    __module__ = "aot.jit"


class IntegrityError(AotError):
    """Stored bytes do not match their digest. They were not used.

    Example:
        >>> import pathlib, shutil
        >>> copy = pathlib.Path(shutil.copytree(".aot/store", "corrupt"))
        >>> (copy / "tags/latest/current").unlink()
        >>> _ = (copy / "tags/latest/current").write_text("garbage")
        >>> aot.open("latest", store=copy)
        Traceback (most recent call last):
        aot.errors.IntegrityError: ...
    """


class CompatibilityError(AotError):
    """This machine's CPU, glibc, driver or packages cannot run a release.

    Example:
        >>> try:
        ...     aot.open("latest").preload()
        ... except aot.CompatibilityError as error:
        ...     raise SystemExit(f"this machine cannot serve the release: {error}")
    """


class NoVariantError(AotError):
    """No variant accepts a call, or has the requested labels. Nothing was launched.

    Example:
        >>> x = np.ones(2, np.float64)
        >>> aot.open("latest")["scale"](x, x.copy(), 2.0)
        Traceback (most recent call last):
        aot.errors.NoVariantError: no variant of 'scale' in release ... accepts this call on ...
    """


class LaunchError(AotError, RuntimeError):
    """A variant accepted a call, and CUDA refused to launch it or reported an earlier failure.

    Example:
        >>> try:
        ...     aot.open("latest")["scale"](np.ones(2, "f4"), np.empty(2, "f4"), 2.0)
        ... except aot.LaunchError as error:
        ...     raise SystemExit(f"this GPU cannot go on serving: {error}")
    """


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a hint for an unknown word: the closest choice, or else a list of the choices."""
    import difflib
    import itertools

    known = list(itertools.islice(choices, 1000))
    close = difflib.get_close_matches(word[:200].lower(), known, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    if not known:
        return "There are none."
    return f"Choose from: {', '.join(known[:30])}{', ...' if len(known) > 30 else ''}."
