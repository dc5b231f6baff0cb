"""Check the signatures that were taken from a library's compiles, for a manifest with no `args`.

The reader makes these checks itself when it knows the signatures.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from aot.errors import BuildError
from aot.manifest import Manifest, Point
from aot.model.arch import chips_that_run
from aot.model.labels import spell
from aot.model.spec import Absent, Signature, Tensor


def check_inferred(manifest: Manifest, variants: Sequence[tuple[Point, Signature]]) -> None:
    """Raise `BuildError` if the variants differ in their names, or a call cannot choose one."""
    names = [", ".join(arg.name for arg in signature.call) for _, signature in variants]
    groups = defaultdict(list)
    for (point, signature), own in zip(variants, names, strict=True):
        if own != names[0]:
            raise BuildError(
                f"{manifest.path}: {variants[0][0]} takes {names[0]}, and {point} takes {own}. "
                "Write `args`, or give each a manifest of its own."
            )
        groups[spell([point.labels[axis] for axis in manifest.selectors])].append(
            (point, signature)
        )
    for group in groups.values():
        for (a, first), (b, second) in itertools.combinations(group, 2):
            differing = (
                axis for axis in a.labels if spell(a.labels[axis]) != spell(b.labels[axis])
            )
            axes = ", ".join(axis for axis in differing if axis not in manifest.interchangeable)
            chips = {*chips_that_run(a.variant.arch)}.intersection(chips_that_run(b.variant.arch))
            if axes and chips and not _are_disjoint(first, second):
                raise BuildError(
                    f"{manifest.path}: {a} and {b} were compiled for the same dtypes and fixed "
                    f"sizes, so a call cannot choose between them. Add `selectors: [{axes}]`, and "
                    "callers must name the value. Or write `args` that tell them apart."
                )


def _are_disjoint(first: Signature, second: Signature) -> bool:
    for a, b in zip(first.call, second.call, strict=True):
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            if (a.dtype, len(a.shape)) != (b.dtype, len(b.shape)):
                return True
            sizes = zip(a.shape, b.shape, strict=True)
            if any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in sizes):
                return True
        elif isinstance(a, Absent) != isinstance(b, Absent):
            return True
    return False
