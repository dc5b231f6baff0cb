"""Saying why a variant had to be compiled, by comparing with the release before."""

from contextlib import suppress

from aot.build.plan import Planned
from aot.errors import CompatibilityError, IntegrityError, NotFoundError
from aot.labels import spell
from aot.provenance import differences, read_recipes
from aot.recipe import Recipe
from aot.store import Store, releases, tags

_UNUSABLE = (NotFoundError, IntegrityError, CompatibilityError)


class Explainer:
    """Compares with the release that the build's tag names, or else with `latest`."""

    def __init__(self, store: Store, tag: str) -> None:
        self._store = store
        self._release, self._index = "", None
        self._libraries: dict[tuple[str, str], dict[str, Recipe]] = {}
        with suppress(*_UNUSABLE):
            self._release = tags.current(store, tag) or tags.current(store, "latest") or ""
            if self._release:
                self._index = releases.read_index(store, self._release)

    def why(self, planned: Planned) -> list[str]:
        variant = planned.point.variant
        if self._index is None or variant.kernel not in self._index.kernels:
            return ["the kernel is new"]
        before = self._recipes(variant.kernel, variant.arch)
        old = before.get(spell(sorted(planned.point.labels.items())))
        if old is None:
            return ["the variant is new"]
        return differences(old, planned.recipe) or ["its cached object had expired or was damaged"]

    def _recipes(self, kernel: str, arch: str) -> dict[str, Recipe]:
        assert self._index is not None
        if (kernel, arch) not in self._libraries:
            built = []
            if library := self._index.kernels[kernel].libraries.get(arch):
                with suppress(*_UNUSABLE):
                    built = read_recipes(self._store, self._release, library)
            found = {spell(sorted(labels.items())): recipe for labels, recipe in built}
            self._libraries[kernel, arch] = found
        return self._libraries[kernel, arch]
