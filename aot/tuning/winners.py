"""Write the fastest candidate to the tuning file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aot.base.atomic import write_file
from aot.builder.sources import take_snapshot
from aot.builder.tuning_fingerprint import tuning_fingerprint
from aot.errors import AotError, ManifestError
from aot.manifest import Manifest
from aot.manifest.nodes import Problems
from aot.manifest.tuning import Place, Winner, place_of, read_winners, render_winners, tuning_path
from aot.measure.results import FAILED, NO_REFERENCE, VERIFIED, Verdict
from aot.model.labels import Label, spell, spell_point
from aot.store.provenance import Built
from aot.tuning.autotune import CandidateGroup, choose, combination_of, variant_of

_OUTDATED = (
    "the manifest or its sources differ from those of the candidates. "
    "Run `aot tune PATH --prepare` again"
)


@dataclass(frozen=True)
class TuneResult:
    """How tuning one variant ended: with a winner, or with a reason."""

    kernel: str
    arch: str
    labels: dict[str, Label]
    candidates: list[tuple[dict[str, Label], Verdict]] = field(default_factory=list)
    chosen: int | None = None  # among the candidates
    winner: Winner | None = None
    reason: str | None = None
    failed: bool = False  # False if there was only no device to run on
    cached: bool = False
    worker: str | None = None

    def __str__(self) -> str:
        return f"{self.kernel} {self.arch} {spell_point(self.labels)}".rstrip()

    @property
    def place(self) -> Place:
        return place_of(self.arch, self.labels)

    def to_json(self) -> dict[str, Any]:
        won = self.winner
        return {
            **{name: getattr(self, name) for name in ("kernel", "arch", "labels", "reason")},
            "winner": None if self.chosen is None else self.candidates[self.chosen][0],
            **{name: won and getattr(won, name) for name in ("device", "microseconds", "gain")},
            "cached": self.cached,
            "worker": self.worker,
            "candidates": [
                {"tune": use, "state": v.state, "reason": v.reason, "microseconds": v.microseconds}
                for use, v in self.candidates
            ],
        }


def pick_winner(
    group: CandidateGroup,
    threshold: float,
    manifest: Manifest | None,
    dsl: str,
    uncompiled: Sequence[tuple[dict[str, Label], str]],
) -> TuneResult:
    """Choose one variant's winner. With a `manifest`, candidates that are out of date fail."""
    who, measured = (group.part.kernel.name, group.part.arch, group.labels), group.measured
    if measured is None:
        if group.reason == NO_REFERENCE:
            return TuneResult(
                *who, reason=f"{NO_REFERENCE}, so no combination can win", failed=True
            )
        return TuneResult(*who, reason=group.reason)
    verdicts = measured.verdicts
    candidates = [
        (combination_of(b.labels), v) for b, v in zip(group.candidates, verdicts, strict=True)
    ]
    candidates += [
        (use, Verdict(FAILED, f"it does not compile:\n{why}")) for use, why in uncompiled
    ]
    index = choose(verdicts, measured.noise, threshold)
    if index is None:
        return TuneResult(*who, candidates, reason="none of its combinations verifies", failed=True)
    built, best, first = group.candidates[index], verdicts[index], verdicts[0]
    if manifest and not _is_current(built, manifest, dsl):
        return TuneResult(*who, candidates, reason=_OUTDATED, failed=True)
    gain = None
    if first.state == VERIFIED and first.microseconds and best.microseconds:
        gain = round(first.microseconds / best.microseconds, 2)
    spelt = (
        {k: spell(v) for k, v in part.items()} for part in (group.labels, candidates[index][0])
    )
    winner = Winner(
        group.part.arch, next(spelt), next(spelt), best.device, best.microseconds, gain, built.basis
    )
    return TuneResult(
        *who, candidates, index, winner, cached=measured.cached, worker=measured.worker
    )


def _is_current(built: Built, manifest: Manifest, dsl: str) -> bool:
    for point in manifest.points:
        alike = spell_point(point.labels) == spell_point(built.labels)
        if alike and point.variant.arch == built.recipe.variant.arch:
            snapshot = take_snapshot(manifest.path.resolve().parent, point.source_spec)
            packages = built.recipe.context.packages
            now = tuning_fingerprint(manifest, point, snapshot, packages, dsl, built.basis)
            return now == built.basis
    return False


def write_winners(manifest: Manifest, outcomes: Sequence[TuneResult]) -> Path | None:
    """Add the new winners to the manifest's file, if there are any. Other variants keep theirs."""
    new = {
        one.place: one.winner for one in outcomes if one.kernel == manifest.kernel and one.winner
    }
    if not new:
        return None
    path = tuning_path(manifest.path)
    # Read the file again, because a run for another architecture may have changed it meanwhile.
    problems = Problems(str(path))
    old = read_winners(path, problems)
    if problems.found:
        raise ManifestError("\n".join(map(str, problems.found)), list(problems.found))
    listed = {place_of(point.variant.arch, variant_of(point.labels)) for point in manifest.points}
    text = render_winners(one for place, one in {**old, **new}.items() if place in listed)
    try:
        write_file(os.path.realpath(path), text.encode(), durable=True)
    except OSError as error:
        raise AotError(
            f"cannot write {path}: {error.strerror}. Correct that and tune again: times are cached."
        ) from None
    return path
