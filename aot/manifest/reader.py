"""From one parsed file to its kernel's variants."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from aot.arch import HOST
from aot.errors import suggest
from aot.labels import spell
from aot.manifest import expression, matrix, values
from aot.manifest.axes import Axis, Reference, read_arch, read_axis, references
from aot.manifest.matrix import Section
from aot.manifest.model import Manifest, Point, Program
from aot.manifest.nodes import Invalid, Node, Problems, Reported
from aot.manifest.signature import RESERVED, read_args, read_require
from aot.manifest.storage import read_storage
from aot.spec import PICK, Import, Signature, Variant

KINDS = ("entry", "factory", "capture", "expr")
_VARYING = (*KINDS, "pick", "args", "require", "storage", "params", "sources", "packages", "env")
_VERIFYING = ("reference", "tolerance", "samples")
KEYS = ("kernel", "arch", "matrix", "tune", "exclude", *_VARYING, *_VERIFYING)

_EXAMPLES = {
    "kernel": "kernel: scale",
    "arch": "arch: [sm_90a]",
    "args": "args: {x: {dtype: float32, shape: [n]}}",
}
_KERNEL = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")
_MAX_PROBLEMS = 200

Values = Mapping[str, Node]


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


def read_manifest(root: Node, path: Path, targets: Collection[str], problems: Problems) -> Manifest:
    return _Reader(root, path, problems).read(targets)


class _Reader:
    def __init__(self, root: Node, path: Path, problems: Problems) -> None:
        self.root, self.path, self.problems = root, path, problems
        self.folder = path.resolve().parent
        keys = root.mapping("", "a mapping with the keys kernel, entry, arch and args")
        # `x-` keys hold anchors, and editors add `$schema`.
        self.keys = {k: v for k, v in keys.items() if not k.startswith(("x-", "$schema"))}

    def __getitem__(self, key: str) -> Node:
        return self.keys.get(key) or Node(None, self.root.line)

    def read(self, targets: Collection[str]) -> Manifest:
        kind = self.check_keys()
        name, line = self.problems.attempt(kernel_name, self.root) or ("", 0)
        uses = [use for key in _VARYING for use in references(self[key], key)]
        axes, tuned = self.read_axes("matrix", uses), self.read_axes("tune", uses)
        self.check_names(uses)
        arch = read_arch(self["arch"], targets, self.problems) if "arch" in self.keys else None
        exclude = self["exclude"]
        if not arch or not arch.values or len(arch.values) < len(self["arch"].items()):
            # Go on with a stand-in, to find the other faults too.
            arch, exclude = Axis("arch", [HOST], [Node(HOST, 0, HOST)]), Node(None, 0)
        if "reference" in self.keys and not list(references(self["reference"], "")):
            self.problems.attempt(self.check_reference)

        # Until a measurement picks another, the first combination of `tune` serves.
        first = [replace(axis, labels=axis.labels[:1], values=axis.values[:1]) for axis in tuned]
        points = list(self.expand(name, kind, [arch, *axes, *first], len(axes), exclude))
        if self.problems.found:
            raise Reported
        labels = {}
        for axis in axes:
            present = {spell(point.labels[axis.name]) for point in points}
            labels[axis.name] = [label for label in axis.labels if spell(label) in present]
        selectors = matrix.find_selectors(axes, self["args"], self["require"], points)
        origins = {
            use.field.removeprefix("args."): use.path[0]
            for use in references(self["args"], "args")
            if use.whole and len(use.path) == 1 and use.path[0] in labels
        }
        used = frozenset({use.path[0] for use in uses} | matrix.bare_names(self["require"]))
        return Manifest(self.path, name, line, labels, selectors, origins, used, points)

    def check_keys(self) -> str:
        """Report unknown and missing keys, and say which of `KINDS` the manifest uses."""
        self.problems.check_keys(self.keys, "", KEYS)
        for key, example in _EXAMPLES.items():
            if key not in self.keys:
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
        if kinds and "capture" not in kinds and "pick" in self.keys:
            message = "this chooses among the compiles of a `capture`. Remove it."
            self.problems.add(self["pick"].key_line, "pick", message)
        return kinds[0] if kinds else ""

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

    def check_names(self, uses: list[Reference]) -> None:
        """A parameter is bound by name, so each name must have one meaning."""
        owners: dict[str, str] = {}
        for key in ("matrix", "tune", "params", "args"):
            for name, node in self[key].value.items() if isinstance(self[key].value, dict) else ():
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
        axes = ["arch", *(name for name, key in owners.items() if key in ("matrix", "tune"))]
        for use in uses:
            if (name := use.path[0]) not in axes:
                hint = suggest(name, axes)
                if owners.get(name) == "params":
                    hint = f"Move {name} from params to matrix, where one value will do."
                self.problems.add(use.line, use.field, f"undefined axis ${name}. {hint}")

    def expand(
        self, name: str, kind: str, axes: list[Axis], labelled: int, exclude: Node
    ) -> Iterator[Point]:
        """The variants. `axes` starts with the architecture, then `labelled` axes of the matrix."""
        problems, folder = self.problems, self.folder

        def section(key: str, read: Any, *also: str) -> Section[Any]:
            return Section(self[key], key, read, axes, problems, also)

        def read_signature(node: Node, point: Values, args: Signature | None) -> Signature | None:
            terms = read_require(node, args.dimensions if args else None, point, problems)
            return args and replace(args, require=terms)

        def read_entry(node: Node, _: Values) -> Import | None:
            if kind == "expr":
                return expression.KERNEL
            return values.read_import(node, kind, folder) if kind else None

        def read_expr(node: Node, _: Values) -> expression.Entries | None:
            return expression.read_entries(node, problems) if kind == "expr" else None

        entries, expressions = section(kind, read_entry), section("expr", read_expr)
        args = section("args", lambda n, _: read_args(n, problems) if "args" in self.keys else None)
        words = matrix.bare_names(self["require"])
        signatures = section("require", read_signature, *args.uses, *words)
        structs = section(
            "storage", lambda n, at: read_storage(n, at["arch"].text, problems), "arch"
        )
        params = section("params", lambda node, _: values.read_params(node, folder, problems))
        picks = section("pick", lambda node, _: values.read_pick(node))
        envs = section("env", lambda node, _: values.read_env(node, problems))
        files = section("sources", lambda node, _: values.read_sources(node, folder, problems))
        packages = section("packages", lambda node, _: values.read_packages(node))
        encoded = [
            [
                problems.attempt(values.read_value, v, f"matrix.{a.name}", folder, problems)
                for v in a.values
            ]
            for a in axes
        ]

        programs: dict[Program, Program] = {}
        for at in matrix.combinations(axes, exclude, problems):
            entry, signature = entries.at(at), signatures.at(at, args.at(at))
            storage, env = structs.at(at), envs.at(at)
            known = {axes[i].name: encoded[i][at[i]] for i in range(1, len(axes))}
            known.update(params.at(at) or {})
            if pick := picks.at(at):
                known[PICK] = pick
            listed, named = files.at(at) or (), packages.at(at) or ()
            if (trees := expressions.at(at)) and signature:
                # Dimensions may pass 2**31, and the kernel's arithmetic is 64-bit anyway.
                signature = replace(signature, wide=True)
                with problems.catching():
                    known = expression.kernel_values(trees, signature, self["args"], known)
            if len(problems.found) > _MAX_PROBLEMS:
                return
            if entry and signature and env is not None:
                imports = dict.fromkeys((entry, *values.imports_in(list(known.values()))))
                if expression.KERNEL in imports or expression.FUNCTION in imports:
                    named = tuple(sorted({*named, "aot"}))
                program = Program(tuple(imports), listed, named)
                arch = axes[0].values[at[0]].text
                yield Point(
                    {axes[i].name: axes[i].labels[at[i]] for i in range(1, labelled + 1)},
                    Variant(name, arch, kind, entry, signature, known, storage, env),
                    programs.setdefault(program, program),
                )
