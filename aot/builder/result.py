"""The result of a build, as `aot.build.build` returns it."""

from dataclasses import asdict, dataclass, field
from typing import Any

from aot.model.labels import Label, spell_variant

_MAX_SHOWN = 10


@dataclass(frozen=True)
class VariantCompile:
    """The compile of one variant that was not in the cache. `error` is None if it succeeded."""

    kernel: str
    arch: str
    labels: dict[str, Label]
    why: list[str]
    seconds: float
    error: str | None
    worker: str | None  # None in a local build
    platform: str | None = None  # None unless the build has several

    def __str__(self) -> str:
        return spell_variant(self.kernel, self.arch, self.labels, self.platform)

    @property
    def failure(self) -> str | None:
        return self.error and f"{self.headline}\n{self.error}"

    @property
    def headline(self) -> str:
        return f"failed: {self}" + (f" (on the worker {self.worker})" if self.worker else "")


@dataclass
class BuildResult:
    """What a build did. `aot.build.build` returns it, and `BuildError.result` holds it on failure.

    Attributes:
        id: The build's name in the store's records and on the dashboard.
        store: The store's path or URL.
        tag: The tag that the build moves if it succeeds.
        toolchain: The digest of the toolchain that compiled it.
        started: When it started, in seconds since the epoch.
        variants: The number of variants. `compiled`, `cached` and `failed` add up to it.
        release: The digest of the release, or None if the build failed.
        seconds: How long the build took.
        compiles: An item for each variant that was not cached, with its `kernel`, `arch`,
            `labels`, `why` it compiled, `seconds`, `error` and `worker`.
        warnings: Messages about problems that did not stop the build.
        saved_seconds: How long the cached variants took when they were compiled.
        verification: With `verify=True`, the counts of verified, unverified and failed variants,
            the `release` that was run, and the `problems` that kept the tag from moving.
        pending: How many variants still wait for a compiler, or None before the cache lookup.

    Example:
        >>> result = aot.build.build("kernels", arch="host")
        >>> result.compiled + result.cached == result.variants, result.failed, result.tag
        (True, 0, 'latest')
    """

    id: str
    store: str
    tag: str
    toolchain: str
    started: float
    variants: int
    release: str | None = None
    seconds: float = 0.0
    compiles: list[VariantCompile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    saved_seconds: float = 0.0
    verification: dict[str, Any] | None = None
    pending: int | None = None

    @property
    def failed(self) -> int:
        return sum(item.error is not None for item in self.compiles)

    @property
    def compiled(self) -> int:
        return len(self.compiles) - self.failed

    @property
    def cached(self) -> int:
        return self.variants - len(self.compiles)

    def to_json(self) -> dict[str, Any]:
        """Return the object that `aot build --json` prints."""
        counts = {"compiled": self.compiled, "cached": self.cached, "failed": self.failed}
        report = {**counts, **asdict(self)}
        del report["pending"]
        for item in report["compiles"]:
            if item["platform"] is None:
                del item["platform"]
        return report

    def describe_failures(self) -> str:
        """Return a message that gives each distinct error once, below the variants that had it."""
        by_error: dict[str, list[VariantCompile]] = {}
        for item in self.compiles:
            if item.error is not None:
                by_error.setdefault(item.error, []).append(item)
        lines = []
        for error, items in list(by_error.items())[:_MAX_SHOWN]:
            lines += [item.headline for item in items[:_MAX_SHOWN]]
            if len(items) > _MAX_SHOWN:
                lines.append(f"failed: and {len(items) - _MAX_SHOWN} more in the same way")
            lines += [f"  {line}".rstrip() for line in error.splitlines()]
        if len(by_error) > _MAX_SHOWN:
            lines.append(f"and {len(by_error) - _MAX_SHOWN} other errors, which --json lists")
        lines.append(
            f"{self.failed} of {self.variants} variants failed, so no release was published. "
            "The others stay cached."
        )
        return "\n".join(lines)
