"""Suggest changes to manifests that serve missed calls and keep serving the old ones."""

from dataclasses import dataclass

from aot.errors import suggest
from aot.metrics.calls import Call, Pattern
from aot.misses.choice import Chooser, ReleasedKernel
from aot.misses.manifest_editor import CAUTION, MISTAKE, ManifestEditor, NoPatchError
from aot.misses.patch_yaml import render_patch
from aot.model.arch import runnable
from aot.model.description import LibraryVariant
from aot.model.labels import find_label, has_labels
from aot.model.matching import find_nearest


@dataclass(frozen=True)
class Patch:
    """All the changes to one manifest. Each top-level key of `text` replaces that whole key."""

    kernel: str
    manifest: str  # the file's name
    release: str  # whose manifest it starts from
    text: str
    incomplete: bool  # some calls can be given a change only after this one is built
    tag: str | None = None  # that names `release`


class ManifestPatches:
    """One patch for each manifest of a release, which serves all the calls that were added."""

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._editors: dict[str, ManifestEditor] = {}
        self._incomplete: set[str] = set()

    def add(self, pattern: Pattern, call: Call | None) -> str:
        """Extend a patch to serve `call` if possible, and return advice for this call alone."""
        name, released = pattern.kernel, self._chooser.kernel(pattern.kernel)
        if pattern.mistake:
            return MISTAKE
        if released is None:
            hint = suggest(name, self._chooser.kernels)
            return f"Build a manifest for {name!r}, or correct the name. {hint}"
        if not {*released.kernel.selectors} <= pattern.asked.keys() <= released.kernel.axes.keys():
            return MISTAKE
        nearest = None if call is None else _find_nearest(released, pattern, call)
        alone, combined = (
            ManifestEditor(released),
            ManifestEditor(released, self._editors.get(name)),
        )
        try:
            alone.serve(pattern, call, nearest)
        except NoPatchError as advice:
            return str(advice)
        try:
            combined.serve(pattern, call, nearest)
        except NoPatchError:
            self._incomplete.add(name)
            return "Make the other changes first, and then ask again."
        self._editors[name] = combined
        steps, caution = "; ".join(dict.fromkeys(alone.steps)), f" {CAUTION}" * alone.caution
        return f"In {released.kernel.manifest}, {steps}.{caution}" if steps else ""

    def to_yaml(self, *, whole: bool = False) -> dict[str, str]:
        """Each kernel's changes. A release that has no manifest summaries gets advice only."""
        editors = ((name, one) for name, one in self._editors.items() if one.released.summary)
        return {name: text for name, one in editors if (text := render_patch(one, whole=whole))}

    def finish(self) -> list[Patch]:
        kernels, release = self._chooser.kernels, self._chooser.release
        return [
            Patch(name, kernels[name].manifest, release, text, name in self._incomplete)
            for name, text in self.to_yaml(whole=True).items()
        ]


def _find_nearest(released: ReleasedKernel, pattern: Pattern, call: Call) -> LibraryVariant:
    """The variant to start from. It may lack the call's architecture, or a label that is new."""
    axes = released.kernel.axes
    positions = {axis: find_label(axes[axis], label) for axis, label in pattern.asked.items()}
    built = {axis: axes[axis][at] for axis, at in positions.items() if at is not None}
    archs = [] if pattern.chip is None else runnable(pattern.chip, released.by_arch)
    variants = [*(released.by_arch[archs[0]] if archs else ()), *released.distinct]
    chosen = [variant for variant in variants if has_labels(variant.labels, built)]
    return find_nearest(released.kernel, chosen or released.distinct, call)
