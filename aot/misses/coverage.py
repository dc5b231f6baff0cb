"""Check whether a release would serve the calls recorded in production."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from aot.errors import NotFoundError
from aot.metrics.calls import Call, spell_call
from aot.metrics.reading import AskedCompile, MetricsReader, Seen
from aot.misses.choice import UNRECORDED_CAUSES, Chooser, chooser_for
from aot.misses.late_compiles import asked, recorded_keys, spell_age
from aot.misses.manifest_editor import MISTAKE
from aot.misses.manifest_patch import ManifestPatches, Patch
from aot.model.arch import chip_name
from aot.model.labels import Label
from aot.store import Store, tags


@dataclass(frozen=True)
class Gap:
    """Calls of one pattern that the release would not serve."""

    kernel: str
    chip: str | None
    asked: dict[str, Label]
    served_before: bool
    count: int  # of all the pattern's calls
    example: str
    differences: list[str]
    advice: str


@dataclass
class Coverage:
    release: str
    calls: int = 0  # the distinct ones that were judged
    chips: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    mistakes: list[Gap] = field(default_factory=list)  # misses that no release could serve
    lines: dict[str, str] = field(default_factory=dict)  # by kernel: entries that close its gaps
    patches: list[Patch] = field(default_factory=list)  # the same changes, as whole keys
    unchecked: list[str] = field(default_factory=list)  # why some launches could not be checked
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not (self.gaps or self.unchecked)


def cover(
    reader: MetricsReader, store: Store, ref: str, *, seconds: float, kernels: Collection[str] = ()
) -> Coverage:
    """Judge the calls of the last `seconds`. Raises NotFoundError if there are none to judge."""
    chooser = chooser_for(store, tags.resolve(store, ref))
    hits = reader.patterns("hits", seconds)
    served = asked(reader, "served", seconds, kernels)
    unreadable = reader.malformed
    every = [*hits, *reader.patterns("misses", seconds)]
    seen = [one for one in every if not kernels or one.pattern.kernel in kernels]
    compiles = [*served, *asked(reader, "late", seconds, kernels)]
    heard = {one.pattern.kernel for one in seen} | {one.kernel for one in compiles}
    silent = sorted({*kernels} - heard)
    if silent or not heard:
        address = reader.connection.address
        raise NotFoundError(
            f"{address.place} has no calls{f' of {silent[0]!r}' if silent else ''} from that time, "
            f"in the project {address.project!r}, so there is nothing to judge. Check --since, "
            "and that production has the same AOT_METRICS_URL."
        )
    seen.sort(key=lambda one: (one.pattern.is_miss, -one.count))
    chips = sorted({one.pattern.chip for one in seen if one.pattern.chip is not None})
    checker = _CoverageChecker(
        chooser, Coverage(chooser.release, chips=list(map(chip_name, chips)))
    )
    for one, (calls, whole) in zip(seen, reader.calls(seen), strict=True):
        checker.check(one, calls, whole)
    found = checker.finish()
    if compiles:
        found.calls += len({one.key for one in compiles})
        found.gaps += _compile_gaps(store, chooser.release, compiles, spell_age(seconds))
    if unreadable:
        found.unchecked.append(
            f"{unreadable} malformed records of launches could not be judged. "
            "Give a --since that leaves them out."
        )
    if reader.malformed > unreadable:
        found.notes.append(f"{reader.malformed - unreadable} malformed records were skipped.")
    for kind in ("hits", "misses", "served compiles", "late compiles"):
        remarks = found.notes if kind == "misses" else found.unchecked
        if (age := reader.now - reader.evicted(kind)) <= seconds:
            remarks.append(
                f"Redis had no room for some {kind} from {age / 60:.0f} minutes ago or earlier, "
                "so they were not judged. Give a shorter --since."
            )
    return found


def _compile_gaps(
    store: Store, release: str, compiles: Sequence[AskedCompile], since: str
) -> list[Gap]:
    held = recorded_keys(store, release)
    gaps: dict[str, Gap] = {}
    for one in (one for one in compiles if one.key not in held):
        is_late = bool(one.reason)
        reason = one.reason or "this release lacks a recorded kernel that production uses"
        source = (
            f"from `aot misses --since {since} --record FILE`"
            if is_late
            else "that the present release has"
        )
        advice = f"Build it with the record {source}."
        key: dict[str, Label] = {"key": one.key[:12]}
        gaps[one.key] = Gap(one.kernel, None, key, not is_late, one.count, "", [reason], advice)
    return list(gaps.values())


class _CoverageChecker:
    def __init__(self, chooser: Chooser, found: Coverage) -> None:
        self._chooser, self._found = chooser, found
        self._patches = ManifestPatches(chooser)
        self._checked: set[object] = set()
        self._sampled = 0

    def check(self, seen: Seen, calls: list[Call], whole: bool) -> None:
        pattern = seen.pattern
        place = pattern.kernel, pattern.chip, repr(pattern.asked)
        self._checked.update([(place, call) for call in calls] or [place])
        if "device" in pattern.fields:
            self._add(seen, "", [UNRECORDED_CAUSES["device"]], MISTAKE)
            return
        if unserved := self._chooser.unserved(pattern, calls):
            first, *rest = unserved
            advice = self._patches.add(pattern, first)
            others = {self._patches.add(pattern, call) for call in rest}
            # One call that a manifest could serve is enough to make the pattern a gap.
            advice = min(others - {MISTAKE}, default=advice) if advice == MISTAKE else advice
            example = "" if first is None else spell_call(first)
            self._add(seen, example, self._chooser.explain(pattern, first), advice)
        elif whole:
            return
        elif pattern.superset is None:
            self._sampled += bool(calls)
        elif not self._chooser.accepts_superset(pattern):
            reason = "not all of these calls were recorded, and no one variant accepts them all"
            advice = "Build a variant that accepts as much, or check the callers yourself."
            self._add(seen, f"any of {pattern.superset}", [reason], advice)

    def _add(self, seen: Seen, example: str, differences: list[str], advice: str) -> None:
        pattern = seen.pattern
        # A miss on a chip with no library was never compared with a variant, so this release
        # decides whether it is a mistake. Any other call is judged by the release that it ran on.
        unmatched = "arch" in pattern.fields
        excused = pattern.is_miss and (pattern.mistake or (unmatched and advice == MISTAKE))
        if advice == MISTAKE and not excused:
            advice = "The kernel's interface has changed: restore it, or change its callers first."
        chip = None if pattern.chip is None else chip_name(pattern.chip)
        parts = pattern.kernel, chip, pattern.asked, not pattern.is_miss, seen.count
        gaps = self._found.mistakes if excused else self._found.gaps
        gaps.append(Gap(*parts, example, differences, advice))

    def finish(self) -> Coverage:
        found = self._found
        found.calls = len(self._checked)
        found.lines, found.patches = self._patches.to_yaml(), self._patches.finish()
        if self._sampled:
            found.notes.append(
                f"{self._sampled} kinds of miss had too many distinct calls to record, "
                "and were judged by those that were."
            )
        return found
