"""Verify a release before its tag moves, for `aot build --verify`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from aot.builder.result import BuildResult
from aot.errors import ManifestError
from aot.fleet.runners import open_measure_executor
from aot.manifest import Manifest
from aot.measure.jobs import MeasureSettings
from aot.measure.results import FAILED, NO_REFERENCE
from aot.releases.verify import describe, verify
from aot.store import Store

_MAX_PROBLEMS = 100


@dataclass(frozen=True)
class Gate:
    settings: MeasureSettings
    waived: set[str]
    broker: str | None
    progress: bool

    def check(self, store: Store, release: str, result: BuildResult) -> str | None:
        """Fill `result.verification`. Return why the tag must not move, or None if it may."""
        with closing(open_measure_executor(store, self.broker)) as executor:
            found = verify(
                store, release, executor, self.settings, waived=self.waived, progress=self.progress
            )
        blocking = found.blocking
        problems = [one.to_json() for one in blocking[:_MAX_PROBLEMS]]
        result.verification = {**found.summary, "problems": problems}
        unchecked = {one.kernel for one in found.results if one.verdict.reason == NO_REFERENCE}
        result.warnings += found.warnings
        result.warnings += [f"{name} is unverified: {NO_REFERENCE}." for name in sorted(unchecked)]
        if not blocking:
            return None
        lines = describe(blocking)
        lines.append(
            f"{len(blocking)} of {len(found.results)} variants did not pass, so the tag "
            f"{result.tag!r} did not move. `aot show {release[:12]}` lists them."
        )
        unrun = (one for one in blocking if one.verdict.state != FAILED and not one.verdict.device)
        # Waiving an architecture that another platform ran would stop checking it there too.
        ran = {one.arch for one in found.results if one.verdict.device}
        names = ((one.arch in ran and one.platform) or one.arch for one in unrun)
        if archs := dict.fromkeys(names):
            flags = " ".join(f"--waive {arch}" for arch in archs)
            lines.append(f"To release what cannot be run, add {flags}.")
        return "\n".join(lines)


def raise_check_errors(manifests: Sequence[Manifest]) -> None:
    """Raise the errors in the manifests' verification keys, which a plain build only warns of."""
    if check_errors := [error for manifest in manifests for error in manifest.check_errors]:
        raise ManifestError("\n".join(map(str, check_errors)), check_errors)
