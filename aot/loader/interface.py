"""Describe a kernel as a framework operator: its parameters, and the outputs of a call.

Sizes may be a tracer's symbols. Each comparison of a symbol adds a guard to the traced program,
so strides and `require` are checked only when they decide the outputs.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aot.base.digests import canonical, digest
from aot.errors import NoVariantError, UsageError
from aot.loader.kernel import Launcher, Route
from aot.model import conditions
from aot.model.conditions import Term
from aot.model.description import LibraryVariant
from aot.model.dtypes import DTYPES
from aot.model.groups import as_identifier
from aot.model.labels import has_labels, spell
from aot.model.matching import TensorInfo, bind_sizes, type_matches
from aot.model.spec import Absent, Scalar, Signature, Tensor


class Parameter(NamedTuple):
    name: str
    kind: str  # "input" or "output" for a tensor, else "float", "int" or "bool"


class Output(NamedTuple):
    dtype: str
    shape: tuple[Any, ...]
    order: tuple[int, ...]  # each dimension's stride rank


def route_of(kernel: object) -> Route:
    if not isinstance(kernel, Launcher):
        raise UsageError(
            f"expected a kernel of an open release, and got {kernel!r}. "
            'Pass kernels["name"] or kernels.get("name", ...).'
        )
    return kernel.route


class Interface:
    """The interface that a route's variants share. Only those that `usable` accepts count."""

    def __init__(self, route: Route, usable: Callable[[Signature], bool] = bool) -> None:
        self.route, self._name = route, route.kernel.name
        self.members = [
            LibraryVariant(dict(labels), 0, "", Signature.from_json(signature))
            for labels, signature in json.loads(route.signatures())
            if has_labels(dict(labels), route.chosen)
        ]
        if not self.members:
            raise NoVariantError(f"{route.headline()}\n  {route.kernel.manifest} excludes them all")
        self.members = [member for member in self.members if usable(member.signature)]
        self.members.sort(key=lambda member: member.signature.specificity, reverse=True)

    @property
    def identity(self) -> str:
        """A name that changes whenever the code may change, because compilers cache by name."""
        chosen = digest(canonical([self.route.release, list(self.route.chosen.items())]))
        return f"{re.sub('[.-]', '_', self._name)}_{chosen[:12]}"

    @property
    def absent(self) -> list[str]:
        """The optional tensors that these variants lack, and that `parameters` leaves out."""
        return [arg.name for arg in self.members[0].signature.absent]

    @property
    def launcher(self) -> Callable[..., None]:
        """A function that takes `parameters`, and launches."""
        launch, call = self.route.flat, self.members[0].signature.call
        gaps = [position for position, arg in enumerate(call) if isinstance(arg, Absent)]

        def with_none(*args: Any) -> None:
            every = [*args]
            for position in gaps:
                every.insert(position, None)
            launch(*every)

        return with_none if gaps else launch

    def parameters(self) -> list[Parameter]:
        """The arguments that are present, with the members of groups one by one."""
        found = [list(map(_parameter, member.signature.args)) for member in self.members]
        for member, parameters in zip(self.members, found, strict=True):
            if parameters != found[0]:
                raise self._ambiguous("take different arguments", self.members[0], member)
        if not any(parameter.kind == "output" for parameter in found[0]):
            raise UsageError(
                f"{self._name!r} declares no output, so a compiler would drop the call. "
                f"Add `out: true` to what it writes in {self.route.kernel.manifest}."
            )
        return found[0]

    def check_inputs_decide_outputs(self) -> None:
        for signature in (member.signature for member in self.members):
            inputs = [tensor for tensor in signature.tensors if not tensor.out]
            if not inputs:
                raise UsageError(
                    f"{self._name!r} has no input tensor to take the outputs' device from, "
                    "so they cannot be allocated. Use a form that takes the outputs."
                )
            given = {size for tensor in inputs for size in tensor.shape if isinstance(size, str)}
            known = given | {name for name, _ in _derivations(signature, given)}
            if missing := [name for name in signature.dimensions if name not in known]:
                raise UsageError(
                    f"the inputs of {self._name!r} do not decide the dimension {missing[0]}, so "
                    f"its outputs cannot be allocated. Add `{missing[0]} == ...` to require in "
                    f"{self.route.kernel.manifest}, or use a form that takes the outputs."
                )

    def twin_of_output(self) -> int | None:
        """The input that has the only output's dtype, shape and layout in every variant."""
        twins = set(range(len(_inputs(self.members[0]))))
        for member in self.members:
            output, *more = (tensor for tensor in member.signature.tensors if tensor.out)
            if more or output.order is None:
                return None
            forms = [(tensor.dtype, tensor.shape, tensor.order) for tensor in _inputs(member)]
            twins = {at for at in twins if forms[at] == (output.dtype, output.shape, output.order)}
        return min(twins, default=None)

    def outputs(self, inputs: Sequence[TensorInfo]) -> list[Output]:
        """What a call with these input tensors writes.

        If no variant accepts them, these are the outputs of the variant that the caller meant,
        so that the launch reports the miss and how to build it.
        """
        ranks = [len(given.shape) for given in inputs]
        members = [m for m in self.members if [len(t.shape) for t in _inputs(m)] == ranks]
        if not members:
            shapes = (f"{t.name} {spell(t.shape)}" for t in _inputs(self.members[0]))
            raise NoVariantError(
                f"{self.route.headline()}\n  the inputs have ranks {spell(ranks)}, "
                f"and it takes {', '.join(shapes)}"
            )
        found = [
            (m, self._outputs(m, inputs)) for m in members if all(type_matches(_inputs(m), inputs))
        ]
        if not found:
            nearest = min(members, key=lambda m: [*type_matches(_inputs(m), inputs)].count(False))
            return self._outputs(nearest, inputs)
        if any(outputs != found[0][1] for _, outputs in found):
            found = [item for item in found if _fits_layouts_and_require(item[0], inputs)] or found[
                :1
            ]
        first, chosen = found[0]
        for member, outputs in found:
            # Where only the layouts differ, either gives the caller the same values.
            if [o[:2] for o in outputs] != [o[:2] for o in chosen]:
                raise self._ambiguous("make different outputs of these inputs", first, member)
        return chosen

    def _outputs(self, member: LibraryVariant, inputs: Sequence[TensorInfo]) -> list[Output]:
        origins, sizes = self.route.kernel.origins, _sizes(member, inputs)
        # What an axis stands for in this call, which for a miss is not the variant's value.
        actual: dict[tuple[str | None, object], Any] = {}
        for tensor, given in zip(_inputs(member), inputs, strict=True):
            passed = given.dtype, *given.shape
            for (field, value), seen in zip(tensor.fields.items(), passed, strict=False):
                if field in origins and value not in sizes:
                    actual[origins[field], value] = seen

        def output(tensor: Tensor) -> Output:
            values: list[Any] = [
                actual.get((origins.get(f), v), v) for f, v in tensor.fields.items()
            ]
            dtype, *shape = values[: 1 + len(tensor.shape)]
            order = tensor.order or _dense_order(tensor)
            shape = [sizes[size] if isinstance(size, str) else size for size in shape]
            return Output(dtype, tuple(shape), order)

        return [output(tensor) for tensor in member.signature.tensors if tensor.out]

    def _ambiguous(self, how: str, one: LibraryVariant, other: LibraryVariant) -> UsageError:
        axes = [axis for axis, label in one.labels.items() if label != other.labels[axis]]
        example = ", ".join(f"{axis}={one.labels[axis]!r}" for axis in axes)
        return UsageError(
            f"variants of {self._name!r} {how}. "
            f"Choose, as in kernels.get({self._name!r}, {example})"
        )


def _dense_order(tensor: Tensor) -> tuple[int, ...]:
    """Row-major, except that a dimension whose stride must be 1 is the innermost."""
    rules = tensor.stride_rules
    inside_out = sorted(range(len(rules)), key=lambda axis: (rules[axis][0] != 1, -axis))
    return tuple(map(inside_out.index, range(len(rules))))


def _parameter(arg: Tensor | Scalar) -> Parameter:
    name = as_identifier(arg.name)
    if isinstance(arg, Tensor):
        return Parameter(name, "output" if arg.out else "input")
    if arg.dtype == "bool":
        return Parameter(name, "bool")
    return Parameter(name, "int" if DTYPES[arg.dtype].is_integer else "float")


def _inputs(member: LibraryVariant) -> list[Tensor]:
    return [tensor for tensor in member.signature.tensors if not tensor.out]


def _fits_layouts_and_require(member: LibraryVariant, inputs: Sequence[TensorInfo]) -> bool:
    sizes = _sizes(member, inputs)
    pairs = zip(_inputs(member), inputs, strict=True)
    return all(given.has_strides(tensor) for tensor, given in pairs) and all(
        conditions.evaluate(term, sizes) for term in _size_conditions(member.signature)
    )


def _size_conditions(signature: Signature) -> list[Term]:
    """The conditions that name no scalar argument or stride."""
    dimensions = set(signature.dimensions)
    return [term for term in signature.require if dimensions.issuperset(conditions.names(term))]


def _sizes(member: LibraryVariant, inputs: Sequence[TensorInfo]) -> dict[str, Any]:
    sizes = bind_sizes(_inputs(member), inputs)
    for name, term in _derivations(member.signature, set(sizes)):
        size = conditions.evaluate(term, sizes)
        # A negative size fails its condition, which the launch then reports.
        sizes[name] = max(size or 0, 0) if isinstance(size, int | None) else size
    return sizes


def _derivations(signature: Signature, given: set[str]) -> list[tuple[str, Term]]:
    """The other dimensions that the equalities in `require` decide, each after those it uses."""
    known, found = set(given), []
    for term in _size_conditions(signature) * len(signature.require):
        unknown = [name for name in conditions.names(term) if name not in known]
        if isinstance(term, tuple) and term[0] == "==" and len(unknown) == 1:
            solution = _solve(unknown[0], term[1], term[2])
            if solution is not None:
                known.add(unknown[0])
                found.append((unknown[0], solution))
    return found


def _solve(name: str, side: Term, value: Term) -> "Term | None":
    """Solve `side == value` for `name`, if it appears once and only under +, - and *."""
    if name in conditions.names(value):
        return None if name in conditions.names(side) else _solve(name, value, side)
    if not isinstance(side, tuple):
        return value
    op, left, right = side
    if op not in ("+", "-", "*"):
        return None
    inverse = {"+": "-", "-": "+", "*": "//"}[op]
    if name in conditions.names(left):
        return _solve(name, left, (inverse, value, right))
    return _solve(name, right, ("-", left, value) if op == "-" else (inverse, value, left))
