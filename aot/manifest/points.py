"""Make the variant for one combination of a manifest's axes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from aot.formats.check import NO_CHECK, CheckSpec
from aot.manifest import checking, expression, matrix, values
from aot.manifest.axes import Axis
from aot.manifest.compiler_options import read_options
from aot.manifest.grid import Combination
from aot.manifest.matrix import Section
from aot.manifest.model import Point, SourceSpec
from aot.manifest.nodes import Node, Problems
from aot.manifest.signature import read_args, read_choice, read_require, with_overlap, with_require
from aot.manifest.storage import read_storage
from aot.model.spec import OVERLAPS, Signature
from aot.model.variant import OUTPUTS, PICK, Import, Variant

Values = Mapping[str, Node]
CHECKING = ("reference", "tolerance", "samples")
_OFFSETS = ("auto", "int64")


class Points:
    """`axes` starts with the architecture, then `labelled` axes of the matrix, then `tune`'s.

    Errors in the `CHECKING` keys go to `check_errors`. They stop verification, but not the build.
    """

    def __init__(
        self,
        keys: Mapping[str, Node],
        kernel: str,
        kind: str,
        axes: list[Axis],
        labelled: int,
        folder: Path,
        problems: Problems,
        check_errors: Problems,
    ) -> None:
        self._keys, self._kernel, self._kind, self._folder = keys, kernel, kind, folder
        self._axes, self._labelled, self._problems = axes, labelled, problems
        self._source_specs: dict[SourceSpec, SourceSpec] = {}
        self._encoded: dict[tuple[int, int], Any] = {}
        self._checks: dict[tuple[int, ...], CheckSpec] = {}
        self.samples = checking.Samples(axes)

        def section(key: str, read: Callable[..., Any], *also: str) -> Section[Any]:
            faults = check_errors if key in CHECKING else problems
            return Section(self._node(key), key, read, axes, faults, also)

        def read_signature(node: Node, point: Values, args: Signature | None) -> Signature | None:
            if args and args.args:
                return with_require(args, node, point, problems)
            read_require(node, None, point, problems)
            return args

        def read_entry(node: Node, _: Values) -> Import | None:
            if kind == "expr":
                return expression.KERNEL
            if kind == "recorded":
                return values.read_recorded(node, folder)
            return values.read_import(node, kind, folder) if kind else None

        def read_expr(node: Node, _: Values) -> expression.Entries | None:
            return expression.read_entries(node, problems) if kind == "expr" else None

        def read_reference(node: Node, _: Values) -> str | None:
            if "reference" not in keys:
                return None
            return str(values.read_import(node, "reference", folder))

        self._entries, self._expressions = section(kind, read_entry), section("expr", read_expr)
        inferred = Signature(()) if kind == "capture" else None
        self._args = section(
            "args", lambda n, _: read_args(n, problems) if "args" in keys else inferred
        )
        words = matrix.bare_names(self._node("require"))
        self._signatures = section("require", read_signature, *self._args.uses, *words)
        self._structs = section(
            "storage", lambda n, at: read_storage(n, at["arch"].text, problems), "arch"
        )
        self._params = section("params", lambda n, _: values.read_params(n, folder, problems))
        self._picks = section("pick", lambda node, _: values.read_pick(node))
        self._outputs = section(
            "outputs", lambda n, _: sorted({o.string("outputs", "a name") for o in n.items()})
        )
        self._overlaps = section("overlap", lambda n, _: read_choice(n, "overlap", OVERLAPS))
        self._offsets = section("offsets", lambda n, _: read_choice(n, "offsets", _OFFSETS))
        self._envs = section("env", lambda node, _: values.read_env(node, problems))
        self._files = section("sources", lambda n, _: values.read_sources(n, folder, problems))
        self._packages = section("packages", lambda node, _: values.read_packages(node))
        self._roots = section("import_roots", lambda node, _: values.read_roots(node, folder))
        self._options = section("compiler_options", lambda node, _: read_options(node))

        shown = self._signatures.uses
        named = matrix.bare_names(self._node("samples"))
        self._references = section("reference", read_reference)
        self._tolerances = section(
            "tolerance", lambda n, _, s: checking.read_tolerance(n, s), *shown
        )
        self._samples = section("samples", self.samples.read, *shown, *named)
        self._inputs = section("inputs", lambda n, _, s: checking.read_inputs(n, s, folder), *shown)
        self._is_checked = any(key in keys for key in (*CHECKING, "inputs"))

    def _node(self, key: str) -> Node:
        return self._keys.get(key) or Node(None, self._axes[0].values[0].line)

    def value(self, index: int, position: int) -> Any:
        """One value of an axis, as the compile gets it."""
        if (index, position) not in self._encoded:
            axis, problems = self._axes[index], self._problems
            self._encoded[index, position] = problems.attempt(
                values.read_value,
                axis.values[position],
                f"matrix.{axis.name}",
                self._folder,
                problems,
            )
        return self._encoded[index, position]

    def at(self, at: Combination) -> Point | None:
        """The point for a combination, or None if errors in the manifest prevent it."""
        axes = self._axes
        entry, signature = self._entries.at(at), self._signatures.at(at, self._args.at(at))
        storage, env = self._structs.at(at), self._envs.at(at)
        known = {axes[i].name: self.value(i, at[i]) for i in range(1, len(axes))}
        known.update(self._params.at(at) or {})
        if pick := self._picks.at(at):
            known[PICK] = pick
        if outputs := self._outputs.at(at):
            known[OUTPUTS] = outputs
        listed, named = self._files.at(at) or (), self._packages.at(at) or ()
        if (trees := self._expressions.at(at)) and signature:
            # Dimensions may pass 2**31, and the kernel's arithmetic is 64-bit anyway.
            signature = replace(signature, wide=True)
            with self._problems.catching():
                known = expression.kernel_values(trees, signature, self._node("args"), known)
        if not (entry and signature and env is not None):
            return None
        if entry == expression.KERNEL and "broadcast" in known:
            loops = dict(known["broadcast"]["map"])
            signature = with_overlap(signature, self._overlaps.at(at) or "in_place", loops)
        else:
            # None of this package's other kernels can work in place.
            default = "none" if entry.source.startswith("aot.kernels.") else "any"
            signature = with_overlap(signature, self._overlaps.at(at) or default)
        long = self._offsets.at(at) == "int64"
        imports = dict.fromkeys((entry, *values.imports_in(list(known.values()))))
        if self._kind == "recorded":
            imports, listed = {}, (entry.source,)
        if expression.KERNEL in imports or expression.FUNCTION in imports:
            named = tuple(sorted({*named, "aot"}))
        source_spec = SourceSpec(tuple(imports), listed, named, self._roots.at(at) or ())
        settings = env, long, self._options.at(at) or {}
        arch = axes[0].values[at[0]].text
        return Point(
            {axes[i].name: axes[i].labels[at[i]] for i in range(1, self._labelled + 1)},
            Variant(self._kernel, arch, self._kind, entry, signature, known, storage, *settings),
            self._source_specs.setdefault(source_spec, source_spec),
            self._check(at, signature) if self._is_checked else NO_CHECK,
            {axes[i].name: axes[i].labels[at[i]] for i in range(self._labelled + 1, len(axes))},
        )

    def _check(self, at: Combination, signature: Signature) -> CheckSpec:
        reference = self._references.at(at)
        parts = [part.at(at, signature) for part in (self._tolerances, self._samples, self._inputs)]
        # The sections keep their values, so equal identities mean an equal check.
        key = tuple(map(id, (reference, *parts)))
        if key not in self._checks:
            self._checks[key] = CheckSpec(reference, parts[0] or {}, parts[1] or [], parts[2] or {})
        return self._checks[key]
