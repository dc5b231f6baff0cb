"""Run a release's variants, and compare their results with their references."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

from aot.errors import StoreError, UsageError, suggest
from aot.fleet.runners import run_jobs
from aot.measure.jobs import MeasureExecutor, MeasureJob, MeasureSettings
from aot.measure.results import (
    FAILED,
    NO_REFERENCE,
    UNVERIFIED,
    VERIFIED,
    VariantState,
    Verdict,
    record_verdicts,
)
from aot.model.arch import find_arch
from aot.store import Store
from aot.store.contents import Contents, Part

WAIVED = "its architecture was waived"
_MAX_SHOWN = 10


@dataclass
class VerifyReport:
    """What one run found. The counts by state add up to the number of variants."""

    release: str
    results: list[VariantState] = field(default_factory=list)
    cached: int = 0
    workers: dict[str, int] = field(default_factory=dict)  # how many jobs each ran
    warnings: list[str] = field(default_factory=list)

    def having(self, state: str) -> list[VariantState]:
        return [one for one in self.results if one.verdict.state == state]

    @property
    def blocking(self) -> list[VariantState]:
        """The variants that have a reference and did not pass it, failures first."""
        open_ones = self.having(FAILED) + self.having(UNVERIFIED)
        return [one for one in open_ones if one.verdict.reason not in (NO_REFERENCE, WAIVED)]

    @property
    def summary(self) -> dict[str, Any]:
        counts = {state: len(self.having(state)) for state in (VERIFIED, UNVERIFIED, FAILED)}
        run = {"cached": self.cached, "workers": self.workers}
        return {"release": self.release, "variants": len(self.results), **counts, **run}


def describe(states: Iterable[VariantState]) -> list[str]:
    """Lines of text that list the variants, grouped by verdict."""
    groups: dict[tuple[str, str | None, str], list[str]] = {}
    for one in states:
        verdict = one.verdict
        groups.setdefault((verdict.state, verdict.device, verdict.reason or ""), []).append(
            one.name
        )
    lines = []
    for (state, device, reason), names in groups.items():
        lines += [f"{state}: {n}{f' (on {device})' * bool(device)}" for n in names[:_MAX_SHOWN]]
        if len(names) > _MAX_SHOWN:
            lines.append(f"{state}: and {len(names) - _MAX_SHOWN} more")
        lines.append(indent(reason, "  "))
    return lines


def select(contents: Contents, kernels: Sequence[str], archs: Sequence[str]) -> list[Part]:
    """The libraries of these kernels and architectures. An empty sequence selects all."""
    for name in kernels:
        if name not in contents.indexes[0].kernels:
            hint = suggest(name, contents.indexes[0].kernels)
            raise UsageError(f"the release has no kernel {name!r}. {hint}")
    parts = [part for part in contents.parts if not kernels or part.kernel.name in kernels]
    known, wanted = dict.fromkeys(part.arch for part in parts), set()
    for text in (word for item in archs for word in str(item).split(",")):
        if (arch := find_arch(text)) not in known:
            choices = ", ".join(known)
            raise UsageError(f"the release has no architecture {text!r}. Choose from: {choices}.")
        wanted.add(arch)
    return [part for part in parts if not wanted or part.arch in wanted]


def verify(
    store: Store,
    release: str,
    executor: MeasureExecutor,
    settings: MeasureSettings,
    *,
    kernels: Sequence[str] = (),
    archs: Sequence[str] = (),
    waived: Collection[str] = (),
    progress: bool = False,
) -> VerifyReport:
    """Verify the variants that `executor` can run, and record the verdicts beside the release."""
    contents, report = Contents(store, release), VerifyReport(release)
    parts = select(contents, kernels, archs)

    def key_of(part: Part) -> tuple[str | None, str, str]:
        return contents.platform_of(part), part.kernel.name, part.arch

    verdicts: dict[tuple[str | None, str, str], list[Verdict]] = {}
    jobs = []
    for part in parts:
        machine, platform = part.platform.machine, contents.platform_of(part)
        own = verdicts[key_of(part)] = []
        for position, built in enumerate(part.variants):
            if not built.check.covers(built.recipe.variant):
                reason: str | None = NO_REFERENCE
            elif part.arch in waived or part.platform.name in waived:
                reason = WAIVED
            else:
                reason = executor.why_unavailable(machine, part.arch)
            own.append(Verdict(UNVERIFIED, reason))
            if reason is None:
                place = release, machine, part.kernel.name, part.arch
                jobs.append(MeasureJob("verify", *place, (position,), settings, platform))

    for job, measured in run_jobs(executor, jobs, "verifying", progress):
        verdicts[job.platform, job.kernel, job.arch][job.positions[0]] = measured.verdicts[0]
        report.cached += measured.cached
        if measured.worker:
            report.workers[measured.worker] = report.workers.get(measured.worker, 0) + 1

    def record(part: Part) -> None:
        own = verdicts[key_of(part)]
        record_verdicts(store, release, part.library, settings.seed, own)

    try:
        store.each(record, parts)
    except (StoreError, UsageError) as error:
        report.warnings.append(f"the results were not recorded, so `aot show` lacks them: {error}")
    for part in parts:
        pairs = zip(part.variants, verdicts[key_of(part)], strict=True)
        report.results += [
            VariantState(part.kernel.name, part.arch, b.labels, [v], contents.platform_of(part))
            for b, v in pairs
        ]
    return report
