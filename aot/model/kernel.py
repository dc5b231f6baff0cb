"""A kernel as a release lists it, and the choice of its variants by their labels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aot.base.digests import canonical, digest
from aot.errors import NoVariantError, suggest
from aot.model.labels import Label, find_label, spell


class Library(NamedTuple):
    digest: str
    size: int
    variants: int
    recipes: str  # the digest of the blob that records what it was built from
    glibc: str  # the least version that it loads with


class Kernel(NamedTuple):
    name: str
    manifest: str  # the file's name, for messages
    args: list[str]  # flat, so the member of a group has a name such as `cache.k`
    outputs: list[str]
    axes: dict[str, list[Label]]
    selectors: list[str]
    # Which axis decides a part of the signature, such as "x.shape[1]": "hidden".
    origins: dict[str, str]
    libraries: dict[str, Library]
    # The digest of a JSON list of each distinct [labels, signature]. It grows with the matrix,
    # and only the frameworks' operators read it.
    signatures: str
    optional: Sequence[str] = ()  # those of `args` that some variant takes None for


def group_of(selectors: Sequence[str], labels: Mapping[str, Label]) -> int:
    """Return the number that identifies one choice of selectors inside a library."""
    chosen = [[axis, labels[axis]] for axis in selectors]
    return int(digest(canonical(chosen))[:15], 16) if chosen else 0


def choose_labels(kernel: Kernel, release: str, given: dict[str, Any]) -> dict[str, Label]:
    """Resolve the arguments of `get` to the release's labels, or raise NoVariantError."""
    what = f"{kernel.name!r} in release {release[:8]}"
    for axis in given:
        if axis not in kernel.axes:
            raise NoVariantError(f"{what} has no axis {axis!r}. {suggest(axis, kernel.axes)}")
    chosen = {}
    for axis, labels in kernel.axes.items():
        if axis in given:
            position = find_label(labels, given[axis])
            if position is None:
                raise NoVariantError(
                    f"no variant of {what} has {axis}={spell(given[axis])}: it has "
                    f"{spell(labels)}. Add it to matrix.{axis} in {kernel.manifest}"
                )
            chosen[axis] = labels[position]
        elif axis in kernel.selectors:
            example = ", ".join(f"{name}={kernel.axes[name][0]!r}" for name in kernel.selectors)
            raise NoVariantError(
                f"a call does not reveal the {axis} of {what}, one of {spell(labels)}. "
                f"Name it, as in kernels.get({kernel.name!r}, {example})"
            )
    return chosen
