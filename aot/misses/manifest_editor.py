"""Edit a manifest's summary so that it serves one more call."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from aot.formats.manifest_summary import (
    AxisPath,
    AxisValue,
    ManifestSummary,
    axis_path,
    excludes,
    field_keys,
    part,
    with_part,
)
from aot.metrics.calls import Call, Pattern
from aot.misses.choice import ReleasedKernel
from aot.model import conditions
from aot.model.arch import HOST, TARGETS, chip_name, runnable
from aot.model.conditions import Term
from aot.model.description import LibraryVariant
from aot.model.labels import Label, find_label, parse_label, spell, spell_point
from aot.model.matching import (
    INT64_OFFSETS,
    Mismatch,
    bind_sizes,
    mismatches,
    suggest_fix,
)
from aot.model.signature_sets import Diagnosis, diagnose
from aot.model.sizes import Sizes
from aot.model.spec import Signature

MISTAKE = "Change the call: no addition to the manifest would serve it."
CAUTION = "The kernel may rely on that condition, so run `aot verify`."


class NoPatchError(Exception):
    """No patch can be written for this call. The message says what to do instead."""


class ManifestEditor:
    """Serves one call, starting from the `previous` editor's changes, and lists its steps."""

    def __init__(self, released: ReleasedKernel, previous: "ManifestEditor | None" = None) -> None:
        self.released, self._kernel = released, released.kernel
        self._file = released.kernel.manifest
        self.original = released.summary or ManifestSummary([*released.by_arch])
        self.manifest: ManifestSummary = previous.manifest if previous else self.original
        # The variants that `exclude` must stop covering.
        self.wanted_points: list[dict[str, Label]] = [*previous.wanted_points] if previous else []
        self.steps: list[str] = []
        self.caution = False  # a condition was relaxed
        self._labels: dict[str, Label] = {}  # of the nearest variant
        self._changed: dict[AxisPath, Any] = {}  # the values that the call needs instead

    def serve(self, pattern: Pattern, call: Call | None, nearest: LibraryVariant | None) -> None:
        asked = {axis: self._add_label(axis, label) for axis, label in pattern.asked.items()}
        if call is None or nearest is None:
            return
        arch = None if pattern.chip is None else self._add_arch(pattern.chip)
        found = diagnose(self._kernel, nearest.signature, call)
        if found.mistake:
            raise NoPatchError(MISTAKE)
        if found.fields and self.released.summary and not self.manifest.args:
            raise NoPatchError(
                f"{self._file} has no args, and takes what its library compiled. Add a value to "
                f"matrix for which the library takes another {found.fields[0]}."
            )
        if rest := [f for f in found.fields if f not in (*found.wanted, "require", "offsets")]:
            raise NoPatchError(
                f"This needs a kernel with another {rest[0]} in args of {self._file}."
            )
        self._labels = nearest.labels
        point: dict[str, Label] = {"arch": arch, **nearest.labels, **asked}
        if self.released.summary is None:
            self._advise_without_summary(point, mismatches(nearest.signature, call))
            return
        self._fit_args(nearest.signature, found, call)
        in_args = {self.manifest.lookup(name)[1] or () for name in nearest.signature.fields}
        self._fit_require(found.failed, bind_sizes(nearest.signature.call, call), in_args)
        for axis in dict.fromkeys(path[0] for path in self._changed):
            point[axis] = self._choose_value(axis, in_args)
            if axis in asked and spell(asked[axis]) != spell(point[axis]):
                named = f"{axis}={spell(asked[axis])}"
                raise NoPatchError(
                    f"Change the call: it names {named}, which its tensors do not fit."
                )
        if "offsets" in found.fields:
            self._edit(offsets="int64")
            self.steps.append(INT64_OFFSETS.format(""))
        if arch and any(excludes(rule, point) for rule in self.manifest.exclude):
            self.steps.append(f"stop excluding {spell_point(point)}")
            self.wanted_points.append(point)
        elif arch and arch not in self._kernel.libraries and not self.steps:
            self.steps.append(f"arch already has {arch}, so build it without --arch")

    def _edit(self, **keys: Any) -> None:
        self.manifest = replace(self.manifest, **keys)

    def _advise_without_summary(self, point: dict[str, Label], found: list[Mismatch]) -> None:
        if found:
            fields = _listed(list(dict.fromkeys(item.field for item in found)))
            fix = suggest_fix(self._kernel, self._labels, found)
            self.steps.append(fix or f"add a variant that differs in {fields}")
            self.caution = any(item.field == "require" for item in found)
        elif point["arch"] and not self.steps:
            self.steps.append(f"stop excluding {spell_point(point)}")

    def _add_arch(self, chip: int) -> str:
        listed, plain = self.manifest.arch, chip_name(chip)
        if archs := runnable(chip, self._kernel.libraries) or runnable(chip, listed):
            return archs[0]
        # A kernel that is built for one chip's own features likely needs the next one's too.
        own = [f"{plain}a"] * any(arch.endswith("a") for arch in self._kernel.libraries)
        arch = next(iter([a for a in (*own, plain) if a in TARGETS] or runnable(chip, TARGETS)), "")
        if not arch:
            raise NoPatchError(f"The compiler has no target that {plain} can run.")
        self._edit(arch=[*listed, arch])
        cpu = " (or move the tensors to the GPU, if the kernel cannot run on a CPU)"
        self.steps.append(f"add {arch} to arch{cpu * (arch == HOST)}")
        return arch

    def _add_label(self, axis: str, label: Label) -> Label:
        """Make sure that the axis has a label that `get` was given, and return its spelling."""
        built, values = self._kernel.axes[axis], self.manifest.matrix.get(axis, [])
        if (position := find_label(built, label)) is not None:
            return built[position]
        if find_label([v.label for v in self.original.matrix.get(axis, [])], label) is not None:
            raise NoPatchError(f"In {self._file}, stop excluding {axis}={spell(label)}.")
        # A label such as `<ndarray>` stands for an object whose text was not recorded.
        if not values or self.manifest.is_labelled(axis) or spell(label).startswith("<"):
            value = ", with its value," * bool(self.released.summary)
            raise NoPatchError(f"Add {spell(label)}{value} to matrix.{axis} in {self._file}.")
        return self._add_value(axis, AxisValue(label, parse_label(label)))

    def _add_value(self, axis: str, new: AxisValue) -> Label:
        values = self.manifest.matrix[axis]
        if all(spell(new.label) != spell(old.label) for old in values):
            self._edit(matrix={**self.manifest.matrix, axis: [*values, new]})
        self.steps.append(f"add {spell(new.label)} to matrix.{axis}")
        return new.label

    def _add_axis(self, stem: str, values: list[Any]) -> str:
        axis, matrix = "_".join(field_keys(stem)), self.manifest.matrix
        while axis in self.released.names or axis in matrix:
            axis += "_"
        self._edit(matrix={**matrix, axis: list(map(_unlabelled, values))})
        return axis

    def _fit_args(self, signature: Signature, found: Diagnosis, call: Call) -> None:
        """Give each field that differs the call's value, through its axis or through a new one."""
        old, fitting = signature.fields, signature.with_fields(found.wanted)
        fixed: dict[tuple[Label, Label], list[str]] = {}
        for name, new in found.wanted.items():
            written, path = self.manifest.lookup(name)
            if path and path[0] in self.manifest.matrix:
                self._changed[path] = parse_label(self._shared_value(path, fitting, call))
            elif "$" not in spell(written):
                fixed.setdefault((old[name], new), []).append(name)
        for name, new in fitting.fields.items():
            written, path = self.manifest.lookup(name)
            if "$" in spell(written) and path not in self._changed:
                # A size such as `2 * $n` must follow from the values that the other fields need.
                term = self.manifest.terms.get(spell(written))
                value = None if term is None or path else self._instantiate(term)
                if value != new and (name in found.wanted or isinstance(value, int)):
                    axis = field_keys(spell(written).partition("$")[2])[0]
                    wanted = f"a value to matrix.{axis} for which {name} is {spell(new)}"
                    raise NoPatchError(f"In {self._file}, add {wanted}.")
        for (before, after), names in fixed.items():
            axis = self._add_axis(names[0], [parse_label(before)])
            for name in names:
                self._edit(args=with_part(self.manifest.args, field_keys(name), f"${axis}"))
            self.steps.append(f"give {_listed(names)} an axis")
            self._add_value(axis, _unlabelled(parse_label(after)))

    def _shared_value(self, path: AxisPath, fitting: Signature, call: Call) -> Label:
        """One value that suits every field that `path` supplies. In `fitting`, each has its own."""
        options = {n: v for n, v in fitting.fields.items() if self.manifest.lookup(n)[1] == path}
        names = list(options)
        for value in [*options.values(), *["strided"] * names[0].endswith(".layout")]:
            tried = fitting.with_fields(dict.fromkeys(names, value))
            if all(item.field not in names for item in mismatches(tried, call)):
                return value
        sharing = f"{_listed(names)} from sharing ${'.'.join(path)}"
        raise NoPatchError(f"Change the call, or stop {sharing} in {self._file}.")

    def _fit_require(self, failed: list[Term], sizes: Sizes, in_args: set[AxisPath]) -> None:
        """Relax each condition that the call fails, or find a value for an axis that it uses."""
        known = [self._instantiate(term, {}) for term in self.original.terms.values()]
        if any(term not in known for term in failed):
            raise NoPatchError(f"Change the call, or `require` in {self._file}. {CAUTION}")
        for text in self.manifest.require:
            template = self.manifest.terms.get(text, 1)
            term = self._instantiate(template)
            if set(conditions.names(term)) - sizes.keys() or conditions.evaluate(term, sizes):
                continue
            self.caution = True
            paths = [axis_path(name) for name in conditions.names(template) if name[0] == "$"]
            if free := [p for p in paths if p not in in_args and type(self._value(p)) is int]:
                self._solve_axis(free[0], template, sizes)
            elif divisors := conditions.divisibility([template]):
                # The compiler is told of a divisibility, so the variants that have it are kept.
                ((name, step),) = divisors.items()
                axis = self._add_axis(f"{name}_multiple", [step, 1])
                self._replace_condition(text, [("==", ("%", name, f"${axis}"), 0)])
                self.steps.append(f"also build without `{conditions.render(term)}`")
            else:
                self._replace_condition(text, [])
                self.steps.append(f"drop `{text}` from require")

    def _solve_axis(self, path: AxisPath, template: Term, sizes: Sizes) -> None:
        ratios = {a // b for a in sizes.values() for b in (1, *sizes.values()) if b}
        is_divisor = conditions.divisibility([self._instantiate(template)])
        for value in [1] if is_divisor else sorted(ratios - {0}):
            self._changed[path] = value
            if conditions.evaluate(self._instantiate(template), sizes):
                return
        raise NoPatchError(f"Change the call, or ${'.'.join(path)} in {self._file}.")

    def _replace_condition(self, old: str, new: list[Term]) -> None:
        terms, manifest = {conditions.render(term): term for term in new}, self.manifest
        require = [one for text in manifest.require for one in (terms if text == old else [text])]
        self._edit(require=require, terms=manifest.terms | terms)

    def _value(self, path: AxisPath) -> Any:
        """The value in the nearest variant, which has the first value of an axis that is new."""
        values = self.manifest.matrix.get(path[0], [AxisValue(None, None)])
        own = (v for v in values if spell(v.label) == spell(self._labels.get(path[0], ...)))
        return part(next(own, values[0]).value, path[1:])

    def _instantiate(self, template: Term, changed: Mapping[AxisPath, Any] | None = None) -> Term:
        """Replace each known `$axis` by its value in the nearest variant, or by its changed one."""
        changed = self._changed if changed is None else changed
        paths = {name: axis_path(name) for name in conditions.names(template) if name[0] == "$"}
        values = {name: changed.get(path, self._value(path)) for name, path in paths.items()}
        known = {name: value for name, value in values.items() if isinstance(value, int | str)}
        return conditions.substitute(template, known)

    def _choose_value(self, axis: str, in_args: set[AxisPath]) -> Label:
        """The label of the nearest variant's value with its changed parts, added if it is new."""
        value, values = self._value((axis,)), self.manifest.matrix[axis]
        changed = {path[1:]: new for path, new in self._changed.items() if path[0] == axis}
        for keys, new in changed.items():
            value = with_part(value, keys, new)
        visible = {*changed, *(path[1:] for path in in_args if path[:1] == (axis,))}
        for other in values:
            if all(part(other.value, keys) == part(value, keys) for keys in visible):
                return other.label
        if not self.manifest.is_labelled(axis):
            return self._add_value(axis, _unlabelled(value))
        label = "_".join(field_keys(spell([axis, *changed.values()])))
        while any(label == other.label for other in values):
            label += "_"
        return self._add_value(axis, AxisValue(label, value))


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _unlabelled(value: Any) -> AxisValue:
    return AxisValue(spell(value) if isinstance(value, dict | list) else value, value)
