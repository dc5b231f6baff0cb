"""Store verification results beside a release, and read them without NumPy or CUDA."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from aot.base.digests import digest_json
from aot.formats import checksummed
from aot.model.kernel import Library
from aot.model.labels import Label, spell_point, spell_variant
from aot.store import Store
from aot.store.contents import Contents, Part
from aot.store.provenance import Built

VERIFIED, UNVERIFIED, FAILED = "verified", "unverified", "failed"
NO_REFERENCE = "its manifest names no reference"


@dataclass(frozen=True)
class Verdict:
    """The result of verifying one variant on one device."""

    state: str
    reason: str | None = None  # why it is not verified
    device: str | None = None  # the model of the GPU or CPU
    samples: int = 0  # how many passed
    microseconds: float | None = None
    timed_at: dict[str, int] = field(default_factory=dict)  # the sizes that were timed

    def __str__(self) -> str:
        text = f"{self.state} on {self.device}" if self.device else self.state
        if self.microseconds is not None:
            at = f" at {spell_point(self.timed_at)}" if self.timed_at else ""
            text += f", {self.microseconds:.1f} us{at}"
        return f"{text}: {self.reason}" if self.reason else text

    @classmethod
    def from_json(cls, data: Any) -> "Verdict":
        match data:
            case {
                "state": "verified" | "unverified" | "failed",
                "reason": str() | None,
                "device": str() | None,
                "samples": int(),
                "microseconds": float() | None,
                "timed_at": dict(),
            }:
                return cls(**{name: data[name] for name in cls.__dataclass_fields__})
        raise ValueError("the stored verdict is malformed")


@dataclass(frozen=True)
class VariantState:
    kernel: str
    arch: str
    labels: dict[str, Label]
    verdicts: list[Verdict]  # never empty: failures first, then passes
    platform: str | None = None  # None unless the release has several

    @property
    def name(self) -> str:
        return spell_variant(self.kernel, self.arch, self.labels, self.platform)

    @property
    def verdict(self) -> Verdict:
        """The overall verdict. A failure on any device outweighs a pass on another."""
        return self.verdicts[0]

    def to_json(self) -> dict[str, Any]:
        place = {"kernel": self.kernel, "arch": self.arch, "labels": self.labels}
        platform = {"platform": self.platform} if self.platform else {}
        return {**place, **platform, **asdict(self.verdict)}


def states(store: Store, release: str) -> list[VariantState]:
    """Every variant of a release, with all that has been recorded of it."""
    contents = Contents(store, release)

    def read(part: Part) -> list[VariantState]:
        found = library_states(store, release, part.library, part.variants)
        return [replace(state, platform=contents.platform_of(part)) for state in found]

    return [state for found in store.each(read, contents.parts) for state in found]


def library_states(
    store: Store, release: str, library: Library, variants: Sequence[Built]
) -> list[VariantState]:
    """The states of one library's `variants`, as `read_recipes` gives them, in their order."""
    recorded: list[list[Verdict]] = [[] for _ in variants]
    for header in read_records(store, results_prefix(release, library, "verify")):
        if len(verdicts := _verdicts(header)) == len(recorded):
            for own, verdict in zip(recorded, verdicts, strict=True):
                own += [verdict] if verdict else []

    untried = "`aot verify` has not run it" if store.can_list else "this store lists no results"
    found = []
    for built, own in zip(variants, recorded, strict=True):
        variant = built.recipe.variant
        own.sort(key=lambda verdict: (FAILED, VERIFIED, UNVERIFIED).index(verdict.state))
        reason = untried if built.check.covers(variant) else NO_REFERENCE
        known = own or [Verdict(UNVERIFIED, reason)]
        found.append(VariantState(variant.kernel, variant.arch, built.labels, known))
    return found


def read_failures(store: Store, key: str) -> list[tuple[str, str, int]]:
    """The release, the library and the position of each variant that failed in one stored run."""
    _, release, _, library, *_ = key.split("/")
    record = checksummed.read_cached(store, key)
    verdicts = enumerate(_verdicts(record.header) if record else ())
    return [(release, library, place) for place, one in verdicts if one and one.state == FAILED]


def _verdicts(header: dict[str, Any]) -> list[Verdict | None]:
    try:
        return [item and Verdict.from_json(item) for item in header["verdicts"]]
    except (ValueError, TypeError, LookupError):
        return []


def record_verdicts(
    store: Store, release: str, library: Library, seed: int, verdicts: Sequence[Verdict]
) -> None:
    """Keep a run's verdicts, in the library's order. They replace only those of the same device
    model and seed, so a failure is not hidden by a pass elsewhere."""
    for device in {verdict.device for verdict in verdicts} - {None}:
        own = [asdict(verdict) if verdict.device == device else None for verdict in verdicts]
        key = results_prefix(release, library, "verify") + digest_json([device, seed])[:16]
        if earlier := checksummed.read_cached(store, key):
            # A fleet with two models of GPU may divide the variants differently on each run.
            own = [new or old for new, old in zip(own, earlier.header["verdicts"], strict=True)]
        checksummed.write(store, key, {"verdicts": own})


def results_prefix(release: str, library: Library | None = None, job: str = "") -> str:
    """Results live under the release, so they last as long. The release's digest excludes them."""
    prefix = f"releases/{release}/results/"
    return f"{prefix}{library.digest}/{job}/" if library else prefix


def read_records(store: Store, prefix: str) -> Iterable[dict[str, Any]]:
    """The headers of the records under `prefix` that pass their checksums."""
    keys = sorted(entry.key for entry in store.scan(prefix)) if store.can_list else []
    return [record.header for key in keys if (record := checksummed.read_cached(store, key))]
