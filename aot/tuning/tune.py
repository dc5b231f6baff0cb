"""Run `aot tune`: build the candidates, time them, and write the winners."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from aot.build import BuildOptions, build_manifests
from aot.builder.plan import restrict
from aot.compilers.toolchain import installed_targets
from aot.errors import AotError, BuildError, NotFoundError, UsageError
from aot.fleet.runners import open_measure_executor
from aot.formats.check import TUNE_PREFIX
from aot.manifest import Manifest, load
from aot.manifest.tuning import Place, place_of
from aot.measure.jobs import MeasureExecutor, MeasureSettings
from aot.model.arch import TARGETS
from aot.model.labels import Label
from aot.releases.gate import raise_check_errors
from aot.store import open_store, releases, tags
from aot.tuning.autotune import combination_of, time_candidates, variant_of
from aot.tuning.winners import TuneResult, pick_winner, write_winners

_TWO_STEPS = (
    "Run `aot tune PATH --prepare` where the compiler is, and then `aot tune PATH` with the same "
    "store where the GPU is."
)

# By kernel and variant: each combination that does not compile, and why.
Uncompiled = dict[tuple[str, Place], list[tuple[dict[str, Label], str]]]


@dataclass
class Tuning:
    release: str | None = None  # of the candidates
    outcomes: list[TuneResult] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def prepare(paths: Sequence[str], archs: Sequence[str], options: BuildOptions) -> Tuning:
    """Only build the candidates, and move `options.tag` to them."""
    report = Tuning()
    if manifests := _tunable(_load(paths, archs), report):
        _build(manifests, options, report)
    return report


def tune(
    paths: Sequence[str],
    archs: Sequence[str],
    options: BuildOptions,
    settings: MeasureSettings,
    *,
    threshold: float,
    prepared: str | None = None,
) -> Tuning:
    """Time the candidates, and write the winners to each manifest's tuning file.

    The candidates come from the release `prepared`, if it is given. Otherwise they are built, or
    taken from `options.tag` if there is no compiler. With no `paths`, the times are only recorded
    in the store.
    """
    if not 0 <= threshold < 1:
        raise UsageError(f"the threshold is {threshold}. Give a fraction, such as 0.01 for 1%.")
    report = Tuning()
    manifests = _tunable(_load(paths, ()), report) if paths else []
    if paths and not manifests:
        return report
    wanted = restrict(manifests, archs) if paths else []
    compiling = bool(paths and not prepared and (options.broker or installed_targets()))
    store = open_store(options.store, create=compiling)
    uncompiled: Uncompiled = {}
    with closing(open_measure_executor(store, options.broker)) as executor:
        if compiling:
            uncompiled = _build(_measurable(wanted, executor), options, report)
        else:
            try:
                report.release = tags.resolve(store, prepared or options.tag)
            except NotFoundError as error:
                raise NotFoundError(f"{error} {_TWO_STEPS}") from None
        assert report.release is not None
        built_for, *others = (one.platform for one in releases.read_indexes(store, report.release))
        if others:
            raise UsageError(
                f"release {report.release[:12]} has several platforms, and a tuning file holds "
                "one winner for all of them. Tune with one --toolchain."
            )
        kernels = [manifest.kernel for manifest in wanted] if paths else None
        only = () if compiling else archs
        groups, warnings = time_candidates(
            store, report.release, executor, settings, only, kernels, options.progress
        )
        report.warnings += warnings
        if not paths and not groups:
            raise UsageError(f"release {report.release[:12]} holds no candidates. {_TWO_STEPS}")
        by_kernel = {manifest.kernel: manifest for manifest in manifests}
        for group in groups:
            manifest = by_kernel.get(group.part.kernel.name)
            lost = uncompiled.get(
                (group.part.kernel.name, place_of(group.part.arch, group.labels)), []
            )
            report.outcomes.append(pick_winner(group, threshold, manifest, built_for.dsl, lost))
        for manifest in wanted:
            _add_missing(manifest, report, uncompiled, executor, built_for.machine)
    for manifest in manifests:
        if path := write_winners(manifest, report.outcomes):
            report.files.append(path)
    return report


def _load(paths: Sequence[str], archs: Sequence[str]) -> list[Manifest]:
    if not paths:
        raise UsageError("name at least one manifest, or a folder of them.")
    return restrict(load(paths, TARGETS, candidates=True), archs)


def _tunable(manifests: list[Manifest], report: Tuning) -> list[Manifest]:
    found = [manifest for manifest in manifests if manifest.tune]
    raise_check_errors(found)
    if not found:
        report.warnings.append("no manifest has `tune` axes, so there is nothing to tune.")
    for manifest in found:
        report.warnings += manifest.warnings
        if any(p.variant.signature.dimensions and not p.check.samples for p in manifest.points):
            advice = "has a variant with no `samples`, which is timed at a made-up size. Add some."
            report.warnings.append(f"{manifest.path} {advice}")
    return found


def _measurable(manifests: list[Manifest], executor: MeasureExecutor) -> list[Manifest]:
    """Leave out the architectures that `executor` cannot run, to save compiling them."""
    archs = dict.fromkeys(arch for manifest in manifests for arch in manifest.archs)
    reasons = {arch: executor.why_unavailable(None, arch) for arch in archs}
    if all(reasons.values()):
        raise AotError(
            f"nothing can be measured: {'; '.join(map(str, reasons.values()))}. {_TWO_STEPS}"
        )
    return restrict(manifests, [arch for arch, reason in reasons.items() if not reason])


def _build(manifests: list[Manifest], options: BuildOptions, report: Tuning) -> Uncompiled:
    """Build the candidates. If some do not compile, publish the others without them."""
    _check_tag(options)
    uncompiled: Uncompiled = {}
    try:
        result = build_manifests(manifests, options)
    except BuildError as error:
        failures = [item for item in error.result.compiles if item.error] if error.result else []
        failed = {(item.kernel, place_of(item.arch, item.labels)) for item in failures}
        kept = (
            [p for p in m.points if (m.kernel, place_of(p.variant.arch, p.labels)) not in failed]
            for m in manifests
        )
        rest = [replace(m, points=own) for m, own in zip(manifests, kept, strict=True) if own]
        if not failures or not rest:
            raise
        for item in failures:
            place = item.kernel, place_of(item.arch, variant_of(item.labels))
            uncompiled.setdefault(place, []).append((combination_of(item.labels), item.error))
            last = item.error.partition("\ncompiler output:")[0].strip().splitlines()[-1]
            report.warnings.append(f"{item} is left out, as it does not compile: {last}")
        result = build_manifests(rest, options)
    report.release = result.release
    report.warnings += result.warnings
    return uncompiled


def _check_tag(options: BuildOptions) -> None:
    """Candidates are unverified and need selectors, so they must not replace a real release."""
    store = open_store(options.store, create=True)
    if release := tags.current(store, options.tag):
        kernels = releases.read_index(store, release).kernels.values()
        if not any(axis.startswith(TUNE_PREFIX) for kernel in kernels for axis in kernel.axes):
            raise UsageError(
                f"the tag {options.tag!r} names an ordinary release, and candidates would take "
                "its place. Give them another with --tag."
            )


def _add_missing(
    manifest: Manifest,
    report: Tuning,
    uncompiled: Uncompiled,
    executor: MeasureExecutor,
    machine: str,
) -> None:
    """Report each variant that is missing from the release of candidates, with the reason."""
    seen = {one.place for one in report.outcomes if one.kernel == manifest.kernel}
    for point in manifest.points:
        arch, labels = point.variant.arch, variant_of(point.labels)
        if (place := place_of(arch, labels)) in seen:
            continue
        seen.add(place)
        if lacking := executor.why_unavailable(machine, arch):
            reason, failed = lacking, False
        elif (manifest.kernel, place) in uncompiled:
            reason, failed = "none of its combinations compiles", True
        else:
            reason, failed = f"it is not among the candidates. {_TWO_STEPS}", True
        report.outcomes.append(
            TuneResult(manifest.kernel, arch, labels, reason=reason, failed=failed)
        )
