"""Explain why a variant had to be compiled, by comparing it with the previous release."""

from contextlib import suppress

from aot.builder.plan import Planned
from aot.errors import CompatibilityError, IntegrityError, NotFoundError
from aot.formats.recipe import Recipe
from aot.model.kernel import Kernel
from aot.model.labels import Label, spell, spell_point
from aot.store import Store, releases, tags
from aot.store.provenance import differences, read_recipes

_UNUSABLE = (NotFoundError, IntegrityError, CompatibilityError)


class Explainer:
    """Compare variants with the release that the build's tag names, or else with `latest`."""

    def __init__(self, store: Store, tag: str, platform: str) -> None:
        self._store, self._release = store, ""
        self._kernels: dict[str, Kernel] = {}
        self._axes: dict[str, set[str]] = {}  # by kernel, each `axis=label` that it had
        self._recipes: dict[tuple[str, str], dict[str, Recipe]] = {}  # by kernel and architecture
        with suppress(*_UNUSABLE):
            if release := tags.current(store, tag) or tags.current(store, "latest"):
                indexes = releases.read_indexes(store, release)
                same = (index for index in indexes if index.platform.name == platform)
                self._release, self._kernels = release, next(same, indexes[0]).kernels
        for name, kernel in self._kernels.items():
            pairs = ({axis: label} for axis, labels in kernel.axes.items() for label in labels)
            self._axes[name] = set(map(spell_point, pairs))

    def why(self, planned: Planned) -> list[str]:
        variant, labels = planned.point.variant, planned.point.labels
        if variant.kernel not in self._kernels:
            return ["the kernel is new"]
        # A new label is the usual reason, and it takes no reading of every old recipe to see.
        old = None
        if self._axes[variant.kernel].issuperset(spell_point({k: v}) for k, v in labels.items()):
            old = self._recipes_of(variant.kernel, variant.arch).get(_identity(labels))
        if old is None:
            return ["the variant is new"]
        return differences(old, planned.recipe) or ["its cached object had expired or was damaged"]

    def _recipes_of(self, kernel: str, arch: str) -> dict[str, Recipe]:
        if (kernel, arch) not in self._recipes:
            found = self._recipes[kernel, arch] = {}
            if library := self._kernels[kernel].libraries.get(arch):
                with suppress(*_UNUSABLE):
                    built = read_recipes(self._store, self._release, library)
                    found.update((_identity(one.labels), one.recipe) for one in built)
        return self._recipes[kernel, arch]


def _identity(labels: dict[str, Label]) -> str:
    return spell(sorted(labels.items()))
