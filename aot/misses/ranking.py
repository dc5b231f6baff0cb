"""Rank the recorded misses, and say for each what differed and how to serve it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from aot.errors import AotError
from aot.metrics.calls import Pattern, spell_call
from aot.metrics.reading import MetricsReader, Seen
from aot.metrics.report import RETENTION
from aot.misses.history import UNKNOWN, History, Successors
from aot.misses.manifest_patch import Patch
from aot.misses.suggestions import Advisor, MissedCalls, Suggestion
from aot.model.arch import chip_name
from aot.model.labels import Label
from aot.store import Store

# Kinds of miss in one patch. A manifest with more needs a dynamic size, and not more values.
_MOST_PATCHED = 100


@dataclass(frozen=True)
class RankedMiss:
    kernel: str
    chip: str | None  # such as "sm_90" or "host"
    asked: dict[str, Label]  # the labels given to `get`
    count: int
    last_seen: float
    releases: list[str]  # those that it missed in, the latest first
    fields: list[str]  # what differed, such as "x.shape[1]"
    nearest: dict[str, Label] | None
    example: str  # one of the calls
    differences: list[str]  # sentences, for that call
    manifest: str | None  # the file's name
    lines: str  # the entries that would serve this miss alone, as YAML. Empty if there are none
    advice: str  # one sentence
    mistake: bool  # the caller is at fault, and no addition to the manifest would serve it
    # See `history.Standing`.
    served_by: list[str] | None
    lacking: list[str]
    fixed: bool


class Ranking(NamedTuple):
    misses: list[RankedMiss]  # the most frequent first, and those that are fixed last
    patches: list[Patch]  # one for each manifest, for all of its misses together


def rank(
    reader: MetricsReader,
    store: Store | None,
    history: History | None = None,
    *,
    seconds: float = RETENTION,
    kernel: str | None = None,
) -> Ranking:
    """Rank the misses of the last `seconds`.

    `store` has their releases, and is None if it cannot be read. With its `history`, each miss is
    judged by the releases that tags name now, and suggestions start from the latest of those.
    """
    seen = [s for s in reader.patterns("misses", seconds) if kernel in (None, s.pattern.kernel)]
    recorded = reader.calls(seen) if store else [([], False)] * len(seen)
    by_kernel: dict[str, dict[str, list[MissedCalls]]] = {}
    for one, (calls, whole) in zip(seen, recorded, strict=True):
        group = by_kernel.setdefault(one.pattern.kernel, {}).setdefault(_cause(one.pattern), [])
        group.append(MissedCalls.of(one, calls, whole))
    ranker = _Ranker(store, Successors(history, reader, seconds) if history else None)
    ranked = [ranker.rank(list(own.values())) for own in by_kernel.values()]
    misses = sorted((m for one in ranked for m in one.misses), key=_rank_order)
    patches = {patch.kernel: patch for one in ranked for patch in one.patches}
    kernels = dict.fromkeys(miss.kernel for miss in misses)
    return Ranking(misses, [patches[name] for name in kernels if name in patches])


def _cause(pattern: Pattern) -> str:
    """A key that is equal for misses that one change would serve, whichever variant was nearest."""
    wanted = {} if "arch" in pattern.fields else pattern.wanted
    parts = pattern.kernel, pattern.chip, pattern.asked, pattern.fields, wanted, pattern.mistake
    return repr(parts)


def _rank_order(miss: RankedMiss) -> tuple[object, ...]:
    return miss.fixed, -miss.count, miss.kernel, miss.chip or "", miss.example


def _patch_order(missed: MissedCalls) -> tuple[object, ...]:
    """Sort by the values that are wanted, so that a patch stays the same while counts change."""
    pattern = missed.seen.pattern
    values = [*pattern.asked.values(), *pattern.wanted.values()]
    ordered = [(0, v, "") if isinstance(v, int | float) else (1, 0, str(v)) for v in values]
    return pattern.chip or 0, ordered, missed.key


def _releases(seen: Sequence[Seen]) -> list[str]:
    latest_first = sorted(seen, key=lambda one: -one.last_seen)
    return list(dict.fromkeys(one.pattern.release for one in latest_first))


class _Ranker:
    def __init__(self, store: Store | None, successors: Successors | None) -> None:
        self._advisor, self._successors = Advisor(store), successors

    def rank(self, groups: list[list[MissedCalls]]) -> Ranking:
        """Rank one kernel's misses. Those in a group have one cause."""
        base, tag = self._base([one for group in groups for one in group])
        misses = [self._miss(group, base) for group in groups]
        if not any(miss.lines for miss in misses):
            return Ranking(misses, [])
        # This includes what only another tag serves, or the patch would take that away again.
        wanted = [group for group in groups if self._advisor.suggest(base, group).lines]
        wanted.sort(key=lambda group: -sum(one.seen.count for one in group))
        chosen = sorted(
            (one for group in wanted[:_MOST_PATCHED] for one in group), key=_patch_order
        )
        if (patch := self._advisor.patch(base, chosen)) is None:
            return Ranking(misses, [])
        incomplete = patch.incomplete or len(wanted) > _MOST_PATCHED
        return Ranking(misses, [replace(patch, tag=tag, incomplete=incomplete)])

    def _base(self, every: list[MissedCalls]) -> tuple[str, str | None]:
        """The release, and its tag, whose manifest is most likely the one that the user has."""
        missed_in, kernel = _releases([one.seen for one in every]), every[0].seen.pattern.kernel
        for move in self._successors.of(missed_in) if self._successors else ():
            try:
                if kernel in self._advisor.chooser(move.release).kernels:
                    return move.release, move.tag
            except AotError:
                continue
        return missed_in[0], None

    def _miss(self, group: list[MissedCalls], base: str) -> RankedMiss:
        seen, advisor, standing = [one.seen for one in group], self._advisor, UNKNOWN
        pattern, releases = seen[0].pattern, _releases(seen)
        if self._successors:
            standing = self._successors.standing(releases, lambda one: advisor.serves(one, group))
        if standing.fixed:
            found = Suggestion(None, "", "A process that opens the tag from now on is served.")
        elif standing.served_by and standing.lacking and self._successors:
            command = self._successors.promotion(standing, advisor.kernels)
            found = Suggestion(None, "", f"It is built. To serve it, run `{command}`.")
        elif standing.served_by:
            found = Suggestion(None, "", f"It is built. Open `{standing.served_by[0]}` instead.")
        else:
            found = advisor.suggest(base, group)
        return RankedMiss(
            kernel=pattern.kernel,
            chip=None if pattern.chip is None else chip_name(pattern.chip),
            asked=pattern.asked,
            count=sum(one.count for one in seen),
            last_seen=seen[0].last_seen,
            releases=releases,
            fields=pattern.fields,
            nearest=pattern.variant,
            example="" if seen[0].example is None else spell_call(seen[0].example),
            differences=advisor.differences(group[0]),
            mistake=pattern.mistake,
            **found._asdict(),
            **standing._asdict(),
        )
