"""Work out which variants a loader would try, for any chip, without loading a library."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from aot.errors import NoVariantError
from aot.formats.manifest_summary import ManifestSummary
from aot.metrics.calls import Call, Pattern
from aot.model.arch import chip_name, runnable
from aot.model.description import LibraryVariant
from aot.model.kernel import Kernel, choose_labels
from aot.model.labels import has_labels, spell_point
from aot.model.matching import find_nearest, mismatches
from aot.model.signature_sets import holds
from aot.store import Store, releases
from aot.store.provenance import read_provenance

# A recorded call has no devices or addresses, so only its pattern shows these mistakes.
UNRECORDED_CAUSES = {
    "device": "its tensors are not all on one CPU or GPU",
    "overlap": "an output shares memory with another argument or with itself, "
    "which the kernel's `overlap` does not allow",
}


@dataclass(frozen=True)
class ReleasedKernel:
    """A kernel with the variants of all its libraries."""

    kernel: Kernel
    by_arch: dict[str, list[LibraryVariant]]
    distinct: list[LibraryVariant]  # without the repeats on other architectures
    names: set[str]  # of its arguments, axes and parameters
    summary: ManifestSummary | None  # None in a release from before summaries were stored

    @classmethod
    def read(cls, store: Store, release: str, builds: Sequence[Kernel]) -> "ReleasedKernel":
        """`builds` has the kernel for each platform."""
        kernel, by_arch, summary = builds[0], {}, None
        names = {*kernel.args, *kernel.axes}
        for arch in kernel.libraries:
            merged: dict[str, LibraryVariant] = {}
            for library in (one.libraries[arch] for one in builds if arch in one.libraries):
                variants, summary = read_provenance(store, release, library)
                names.update(*(v.recipe.variant.values for v in variants))
                for built in variants:
                    # Each compiler finds its own limits for 32-bit offsets. A call does not say
                    # which platform made it, so it must be within the limits of them all.
                    signature, key = built.signature, repr(built.labels)
                    if key in merged:
                        limits = (*merged[key].signature.limits, *signature.limits)
                        signature = replace(signature, limits=tuple(dict.fromkeys(limits)))
                    merged[key] = LibraryVariant(built.labels, 0, "", signature)
            by_arch[arch] = list(merged.values())
        distinct = {(repr(v.labels), v.signature): v for own in by_arch.values() for v in own}
        return cls(kernel, by_arch, list(distinct.values()), names, summary)


class Chooser:
    """Applies the loader's matching rules to one release."""

    def __init__(self, store: Store, release: str) -> None:
        self._store, self.release = store, release
        self._indexes = releases.read_indexes(store, release)
        self.kernels = self._indexes[0].kernels
        self._read: dict[str, ReleasedKernel] = {}

    def kernel(self, name: str) -> ReleasedKernel | None:
        if name in self.kernels and name not in self._read:
            builds = [index.kernels[name] for index in self._indexes]
            self._read[name] = ReleasedKernel.read(self._store, self.release, builds)
        return self._read.get(name)

    def candidates(self, pattern: Pattern) -> list[LibraryVariant]:
        """The variants that the pattern's calls would be tried on. With no chip, any may be.

        Raises NoVariantError, with the reason, if there are none.
        """
        released, chip = self.kernel(pattern.kernel), pattern.chip
        if released is None:
            raise NoVariantError(f"release {self.release[:8]} has no kernel {pattern.kernel!r}")
        chosen = choose_labels(released.kernel, self.release, pattern.asked)
        archs = list(released.by_arch) if chip is None else runnable(chip, released.by_arch)
        if found := [v for a in archs for v in released.by_arch[a] if has_labels(v.labels, chosen)]:
            return found
        if chip is not None and not archs:
            raise NoVariantError(
                f"{chip_name(chip)} runs none of arch: {', '.join(released.by_arch)}"
            )
        place = "" if chip is None else f" on {chip_name(chip)}"
        raise NoVariantError(f"every variant with {spell_point(pattern.asked)} is excluded{place}")

    def unserved(self, pattern: Pattern, calls: Sequence[Call]) -> Sequence[Call | None]:
        """Those of `calls` that no variant accepts. With no call and no variant, it is `[None]`."""
        variants = self._sure_candidates(pattern)
        found = [call for call in calls if not _accepts(variants, call)]
        return found if found or variants else [None]

    def accepts_superset(self, pattern: Pattern) -> bool:
        """Whether one variant accepts every call that the pattern can have, recorded or not."""
        superset, variants = pattern.superset, self._sure_candidates(pattern)
        return superset is not None and any(holds(one.signature, superset) for one in variants)

    def _sure_candidates(self, pattern: Pattern) -> list[LibraryVariant]:
        try:
            found = self.candidates(pattern)
        except NoVariantError:
            return []
        if "overlap" not in pattern.fields:
            return found
        # The addresses were not recorded, so only a variant that allows any overlap is sure.
        return [one for one in found if all(t.overlap == "any" for t in one.signature.tensors)]

    def explain(self, pattern: Pattern, call: Call | None) -> list[str]:
        """The reasons why `call` is not served. Without a call, only the labels are checked."""
        try:
            variants = self.candidates(pattern)
        except NoVariantError as error:
            return [str(error)]
        if call is None:
            return []
        nearest = find_nearest(self.kernels[pattern.kernel], variants, call)
        found = [item.text for item in mismatches(nearest.signature, call)]
        return found or [UNRECORDED_CAUSES["overlap"]] * ("overlap" in pattern.fields)


def _accepts(variants: list[LibraryVariant], call: Call) -> bool:
    for position, variant in enumerate(variants):
        if not mismatches(variant.signature, call):
            # A pattern's calls tend to share a variant, so the next is tried on this one first.
            variants.insert(0, variants.pop(position))
            return True
    return False


@functools.lru_cache(maxsize=32)
def chooser_for(store: Store, release: str) -> Chooser:
    """A shared chooser. Releases never change, and the dashboard asks every few seconds."""
    return Chooser(store, release)
