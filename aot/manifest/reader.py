"""Turn one parsed manifest into its kernel's variants."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from aot.errors import suggest
from aot.formats.check import TUNE_PREFIX, CheckSpec
from aot.manifest import ambiguity, matrix, reach, tuning
from aot.manifest.axes import (
    Axis,
    Reference,
    read_arch,
    read_axis,
    references,
    variant_size,
    with_optional_axes,
)
from aot.manifest.grid import Combination, Grid
from aot.manifest.model import Manifest, Point
from aot.manifest.nodes import Invalid, Node, Problems, Reported
from aot.manifest.points import CHECKING, Points
from aot.manifest.signature import RESERVED
from aot.manifest.summary import summarise
from aot.manifest.tuning import Place, Winner
from aot.model.arch import HOST
from aot.model.labels import find_label, spell, spell_point
from aot.model.variant import Import

KINDS = ("entry", "factory", "capture", "recorded", "expr")
_COMPILE_KEYS = ("pick", "args", "require", "storage", "params", "sources", "packages", "env")
# The keys that may use `$axis`.
_VARYING = (
    *KINDS,
    *_COMPILE_KEYS,
    "compiler_options",
    "import_roots",
    "overlap",
    "offsets",
    "outputs",
)
_NEED_ARGS = ("require", "overlap", "tune", "samples", "inputs")
_CHOICE_KEYS = ("selectors", "interchangeable")
KEYS = (
    "kernel",
    "arch",
    "matrix",
    *_CHOICE_KEYS,
    "tune",
    "exclude",
    *_VARYING,
    *CHECKING,
    "inputs",
)
MAX_CANDIDATES = 10_000

_EXAMPLES = {
    "kernel": "kernel: scale",
    "arch": "arch: [sm_90a]",
    "args": "args: {x: {dtype: float32, shape: [n]}}",
}
_KERNEL = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")

PointsFactory = Callable[[Problems, Problems], Points]
Winners = Mapping[Place, Winner]


def kernel_name(root: Node) -> tuple[str, int]:
    node = root.mapping("", "a mapping with the keys kernel, entry, arch and args").get("kernel")
    if node is None:
        raise Reported
    name = node.string("kernel", "the kernel's name")
    if not _KERNEL.fullmatch(name):
        raise Invalid(
            node.line,
            "kernel",
            f"{name[:80]!r} cannot be a kernel's name. "
            "Use up to 64 ASCII letters, digits and _.- that start with a letter.",
        )
    return name, node.line


def read_manifest(
    root: Node,
    path: Path,
    targets: Collection[str],
    problems: Problems,
    winners: Winners,
    candidates: bool,
) -> Manifest:
    """With `candidates`, a variant has a point for each combination of `tune`."""
    reader = _ManifestReader(with_optional_axes(root), path, problems)
    return reader.read(targets, winners, candidates)


class _ManifestReader:
    def __init__(self, root: Node, path: Path, problems: Problems) -> None:
        self.root, self.path, self.problems = root, path, problems
        self.check_errors = Problems(str(path))
        self.warnings: list[str] = []
        self.folder = path.resolve().parent
        keys = root.mapping("", "a mapping with the keys kernel, entry, arch and args")
        # `x-` keys hold anchors, and editors add `$schema`.
        self.keys = {k: v for k, v in keys.items() if not k.startswith(("x-", "$schema"))}

    def __getitem__(self, key: str) -> Node:
        return self.keys.get(key) or Node(None, self.root.line)

    def entries(self, key: str) -> dict[str, Node]:
        """The entries under a key, or none if its value is no mapping."""
        return self[key].value if isinstance(self[key].value, dict) else {}

    def read(self, targets: Collection[str], winners: Winners, candidates: bool) -> Manifest:
        kind = self.check_keys()
        name, line = self.problems.attempt(kernel_name, self.root) or ("", 0)
        uses = [use for key in _VARYING for use in references(self[key], key)]
        axes, tuned = self.read_axes("matrix", uses), self.read_axes("tune", uses)
        self.check_names()
        declared = self.read_choice_keys()
        self.check_uses([*uses, *references(self["inputs"], "inputs")], self.problems)
        for key in CHECKING:
            self.check_uses(references(self[key], key), self.check_errors)
        arch = read_arch(self["arch"], targets, self.problems) if "arch" in self.keys else None
        exclude = self["exclude"]
        if not arch or not arch.values or len(arch.values) < len(self["arch"].items()):
            # Go on with a stand-in, to find the other faults too.
            arch, exclude = Axis("arch", [HOST], [Node(HOST, 0, HOST)]), Node(None, 0)
        if "reference" in self.keys and not list(references(self["reference"], "")):
            self.problems.attempt(self.check_reference)

        every = [arch, *axes, *tuned]
        size = variant_size([self[key] for key in _VARYING], every, uses)
        grid = Grid(every, 1 + len(axes), size, exclude, self.problems)
        make_points = partial(Points, self.keys, name, kind, every, len(axes), self.folder)
        points = list(self.read_points(make_points, grid, winners))
        self.check_call_names(points)
        if self.problems.found:
            raise Reported
        if "args" in self.keys:
            selectors = matrix.find_selectors(axes, self["args"], self["require"], points, declared)
            undeclared = [axis for axis in axes if axis.name not in {*declared, *selectors}]
        else:  # `builder.inferred` checks the other axes, once it has their signatures
            selectors = [axis.name for axis in axes if declared.get(axis.name) == "selectors"]
            undeclared = []
        effects = reach.effects(undeclared, uses, self["expr"], points, self.folder)
        for guessed, example in ambiguity.find(points, selectors, effects).items():
            message = (
                f"{example}, so the loader would have to guess the {guessed} that the kernel gets. "
                f"If it changes the result, add `selectors: [{guessed}]`, and callers must name "
                f"it. If not, add `interchangeable: [{guessed}]`."
            )
            self.problems.add(self["matrix"].value[guessed].key_line, f"matrix.{guessed}", message)
        summary = summarise(self.root, grid, [point.variant for point in points], self.folder)
        if candidates and tuned:
            points = list(self.candidates(make_points, grid, tuned))
            axes = [*axes, *(replace(axis, name=TUNE_PREFIX + axis.name) for axis in tuned)]
            selectors += [axis.name for axis in axes[-len(tuned) :]]
        check_errors = tuple(sorted(self.check_errors.found, key=lambda problem: problem.line))
        if check_errors:
            # It goes into the release, which holds no path of this machine.
            fault = str(check_errors[0]._replace(file=self.path.name))
            reference = self["reference"].text if "reference" in self.keys else None
            check = CheckSpec(reference, fault=fault)
            points = [replace(point, check=check) for point in points]
        labels = {}
        for axis in axes:
            present = {spell(point.labels[axis.name]) for point in points}
            labels[axis.name] = [label for label in axis.labels if spell(label) in present]
        origins = {
            use.field.removeprefix("args."): use.path[0]
            for use in references(self["args"], "args")
            if use.whole and len(use.path) == 1 and use.path[0] in labels
        }
        used = frozenset({use.path[0] for use in uses} | matrix.bare_names(self["require"]))
        tune = spell(self["tune"].plain()) if tuned else ""
        free = frozenset(name for name, key in declared.items() if key == "interchangeable")
        notes = check_errors, tuple(self.warnings), free
        return Manifest(
            self.path, name, line, labels, selectors, origins, used, points, summary, tune, *notes
        )

    def check_keys(self) -> str:
        """Report unknown and missing keys, and say which of `KINDS` the manifest uses."""
        self.problems.check_keys(self.keys, "", KEYS)
        for key, example in _EXAMPLES.items():
            if key not in self.keys and not (key == "args" and "capture" in self.keys):
                self.problems.add(self.root.line, key, f"missing. Add a line such as `{example}`.")
        kinds = [kind for kind in KINDS if kind in self.keys]
        if not kinds:
            message = "missing. Add a line such as `entry: kernels/scale.py:Scale`."
            self.problems.add(self.root.line, "entry", message)
        for extra in kinds[1:]:
            self.problems.add(self[extra].key_line, extra, f"{kinds[0]} is given too. Keep one.")
        if kinds == ["expr"] and "storage" in self.keys:
            message = "an `expr` kernel uses no shared memory. Remove this."
            self.problems.add(self["storage"].key_line, "storage", message)
        if kinds == ["recorded"] and "compiler_options" in self.keys:
            message = "a recorded compile keeps the options that its program gave. Remove this."
            self.problems.add(self["compiler_options"].key_line, "compiler_options", message)
        if kinds and "capture" not in kinds and "pick" in self.keys:
            message = "this chooses among the compiles of a `capture`. Remove it."
            self.problems.add(self["pick"].key_line, "pick", message)
        if "args" in self.keys and "outputs" in self.keys:
            message = "this is for a capture with no `args`. Give the tensors `out: true` instead."
            self.problems.add(self["outputs"].key_line, "outputs", message)
        for key in _NEED_ARGS if kinds == ["capture"] and "args" not in self.keys else ():
            if key in self.keys:
                message = "this needs `args`, which the manifest leaves out. Write them."
                self.problems.add(self[key].key_line, key, message)
        return kinds[0] if kinds else ""

    def check_call_names(self, points: list[Point]) -> None:
        """The loader fills in groups and absent tensors before it knows the variant."""
        signatures = {id(point.variant.signature): point.variant.signature for point in points}
        if not any(one.absent or one.has_groups for one in signatures.values()):
            return
        calls = list({tuple(arg.name for arg in one.call): 0 for one in signatures.values()})
        if calls[1:]:
            message = (
                f"one variant takes {', '.join(calls[0])}, and another {', '.join(calls[1])}. With "
                "groups or optional tensors all must have the same. Use `present` for the others."
            )
            self.problems.add(self["args"].key_line, "args", message)

    def check_reference(self) -> None:
        target = Import.parse(self["reference"].string("reference", "file.py:name"))
        if not (target.source and target.name):
            raise self["reference"].wrong("reference", "file.py:name or package.module:name")

    def read_axes(self, key: str, uses: list[Reference]) -> list[Axis]:
        expected = "a mapping from each axis's name to its values"
        axes = []
        for name, node in (self.problems.attempt(self[key].mapping, key, expected) or {}).items():
            with self.problems.catching():
                own = [use for use in uses if use.path[0] == name]
                axis = read_axis(name, node, f"{key}.{name}", own, self.problems)
                if name != "arch":
                    axes.append(axis)
        return axes

    def read_choice_keys(self) -> dict[str, str]:
        """Map each axis that `selectors` or `interchangeable` lists to that key."""
        axes = self.entries("matrix")
        declared: dict[str, str] = {}
        for key in _CHOICE_KEYS:
            for item in self[key].items():
                with self.problems.catching():
                    name = item.string(key, "the name of an axis of matrix")
                    if name not in axes:
                        message = f"matrix has no axis {name!r}. {suggest(name, axes)}"
                        raise Invalid(item.line, key, message)
                    if declared.setdefault(name, key) != key:
                        raise Invalid(item.line, key, f"{name} is also in selectors. Keep one.")
        return declared

    def check_names(self) -> None:
        """A parameter is bound by name, so each name must have one meaning."""
        owners: dict[str, str] = {}
        for key in ("matrix", "tune", "params", "args"):
            for name, node in self.entries(key).items():
                # `$storage` may be an axis that chooses the struct.
                if name in RESERVED and key != "args" and (key, name) != ("matrix", "storage"):
                    message = f"the build supplies {name!r} by itself. Rename this."
                    self.problems.add(node.key_line, f"{key}.{name}", message)
                elif (
                    owners.setdefault(name, key) != key
                    and key != "args"
                    and node.text != f"${name}"
                ):
                    message = f"{name!r} is also in {owners[name]}. Rename one, or remove it."
                    self.problems.add(node.key_line, f"{key}.{name}", message)

    def check_uses(self, uses: Iterable[Reference], problems: Problems) -> None:
        axes = dict.fromkeys(["arch", *self.entries("matrix"), *self.entries("tune")])
        for use in uses:
            if (name := use.path[0]) not in axes and not problems.are_many:
                hint = suggest(name, axes)
                if name in self.entries("params"):
                    hint = f"Move {name} from params to matrix, where one value will do."
                problems.add(use.line, use.field, f"undefined axis ${name}. {hint}")

    def read_points(
        self, make_points: PointsFactory, grid: Grid, winners: Winners
    ) -> Iterator[Point]:
        """Each variant, with its winner if it has one that can be used."""
        points = make_points(self.problems, self.check_errors)
        for index, axis in enumerate(grid.axes):
            for position in range(len(axis.values) if index < grid.fixed else 1):
                points.value(index, position)
        unclaimed = dict(winners)
        for at in grid.firsts():
            point = points.at(at)
            if self.problems.are_many:
                return
            if point and winners:
                winner = unclaimed.pop(tuning.place_of(point.variant.arch, point.labels), None)
                if winner:
                    point = self.apply(winner, point, make_points, grid, at)
            if point:
                yield point
        self.check_errors.attempt(points.samples.check)
        for winner in unclaimed.values():
            self.warn(winner, "the manifest has no such variant, so this stale entry is ignored")

    def apply(
        self, winner: Winner, first: Point, make_points: PointsFactory, grid: Grid, at: Combination
    ) -> Point:
        """The point with the winner's values, or `first` with a warning if the winner is stale."""
        tuned = grid.axes[grid.fixed :]
        found = [find_label(axis.labels, winner.use.get(axis.name, ...)) for axis in tuned]
        at = (*at[: grid.fixed], *(position for position in found if position is not None))
        if None in found or len(winner.use) != len(tuned) or not grid.allows(at):
            reason = "is no longer a combination of `tune`"
        elif isinstance(chosen := _attempt(make_points, at), Point):
            return replace(chosen, winner=winner)
        else:
            reason = f"cannot be built ({chosen.rstrip('.')})"
        stale = f"the stale winner {spell_point(winner.use)} of {first} {reason}"
        self.warn(winner, f"{stale}, so the first combination serves")
        return first

    def warn(self, winner: Winner, message: str) -> None:
        place = f"{tuning.tuning_path(self.path)}:{winner.line}"
        self.warnings.append(f"{place}: {message}. Run `aot tune {self.path}`, or remove it.")

    def candidates(
        self, make_points: PointsFactory, grid: Grid, tuned: list[Axis]
    ) -> Iterator[Point]:
        """Every `tune` combination of every variant, except those that cannot be built."""
        firsts = grid.firsts()
        total = len(firsts) * math.prod(len(axis.values) for axis in tuned)
        if total > MAX_CANDIDATES:
            message = (
                f"{total} candidates is over the limit of {MAX_CANDIDATES}. List fewer values."
            )
            raise Invalid(self["tune"].key_line, "tune", message)
        skipped = {}
        for at in (at for first in firsts for at in grid.tunings(first)):
            if isinstance(point := _attempt(make_points, at), Point):
                named = {TUNE_PREFIX + axis: label for axis, label in point.tuned.items()}
                yield replace(point, labels={**point.labels, **named})
            else:
                pairs = zip(tuned, at[-len(tuned) :], strict=True)
                skipped[spell_point({axis.name: axis.labels[i] for axis, i in pairs})] = point
        self.warnings += [f"{self.path}: {one} is left out: {why}" for one, why in skipped.items()]


def _attempt(make_points: PointsFactory, at: Combination) -> Point | str:
    """The point, or the reason why it cannot be built, which is not reported as an error."""
    problems = Problems("")
    point = make_points(problems, Problems("")).at(at)
    for problem in problems.found:
        return f"{problem.field}: {problem.message}"
    return point or "the manifest is faulty."
