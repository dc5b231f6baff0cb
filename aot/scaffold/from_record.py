"""Write a manifest for each compile of a record, with the arguments that it was compiled for."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from aot.compilers.cute.installation import PROBE_MODULE
from aot.formats.record import SUFFIX, Record, RecordedCompile, unpack_unit
from aot.model.dtypes import DTYPES
from aot.model.ir_types import Dynamic, IrType, entry_types

# The classes of the DSL's TVM-FFI signature that stand for each kind of parameter.
_KINDS = {
    "Tensor": "tensor",
    "DataPointer": "pointer",
    "Var": "scalar",
    "Stream": "stream",
    "EnvStream": "stream",
}
_SETTINGS = "attribute ", "argument ", "closure "
_SHOWN = 12

Described = dict[str, Any]  # a parameter or a variable of that signature


def manifests_of(record: Record) -> tuple[dict[str, bytes], list[str]]:
    """Return the files by name, and a line for each compile that is left out."""
    files, left_out = {}, [f"{kernel}: {reason}" for kernel, reason in record.skipped]
    families = defaultdict(list)
    for one in record.compiles:
        if one.compiler != "cute":
            left_out.append(f"{one.kernel}: manifests are for the CuTe DSL, not {one.compiler}")
        elif not one.kernel.startswith(PROBE_MODULE):
            # Names that differ only in case would be one file on some systems.
            families[_identifier(one.kernel.rpartition(".")[2])[:40].lower()].append(one)
    for family in families.values():
        differences = [_differences(one, family) for one in family]
        words = ["-".join(re.findall(r"[A-Za-z0-9_.]+", " ".join(own))) for own in differences]
        is_clear = len({word.lower() for word in words}) == len(words) and all(words)
        for one, own, word in zip(family, differences, words, strict=True):
            name = _identifier(one.kernel.rpartition(".")[2])[:40]
            # With a number, the next record could give this name to another kernel.
            if family[1:]:
                name += f"-{word if is_clear and len(word) < 24 else one.key[:8]}"
            try:
                text = _manifest(name, one, own)
            except ValueError as error:
                left_out.append(f"{one.kernel}: {error}")
                continue
            files[f"{name}.yaml"] = text.encode()
            files[name + SUFFIX] = Record([one], compilers=[one.compiler]).encode()
    return files, left_out


def _identifier(text: str) -> str:
    words = re.sub(r"\W+", "_", text, flags=re.ASCII).rstrip("_")[:60]
    return words if words[:1].isalpha() or words[:1] == "_" else f"_{words}"


def _differences(one: RecordedCompile, family: Sequence[RecordedCompile]) -> list[str]:
    """The settings that tell a compile from the others of its kernel, where they can be read."""
    return [
        f"{name.partition(' ')[2]} = {value}"
        for name, value in one.inputs.items()
        if name.startswith(_SETTINGS) and "#" not in value
        if any(other.inputs.get(name) != value for other in family)
    ][:_SHOWN]


def _manifest(name: str, one: RecordedCompile, differences: list[str]) -> str:
    unit = unpack_unit(one.unit)
    given = json.loads(unit["compile.json"])
    types = entry_types(unit["ir"].decode(), given["symbol"])
    described: list[Described] = [{} for _ in types]
    if given["signature"] is not None:
        described = list(_flattened(_decoded(given["signature"][0], [])))
        if [_KINDS.get(item["class"]) for item in described] != [kind.kind for kind in types]:
            raise ValueError("it takes a shape or a structure that a manifest cannot describe")
    if not any(kind.kind in ("tensor", "pointer") for kind in types):
        raise ValueError("it takes no tensor")
    args = _Arguments()
    for kind, item in zip(types, described, strict=True):
        if kind.kind != "stream":
            args.add(kind, item)
    notes = [
        f"{one.kernel}, as the program compiled it.",
        *(f"  {line}" for line in differences),
        "Add `out: true` to the tensors that it writes. Sizes with different names are not",
        "compared, so give one name to those that must be equal.",
    ]
    lines = [f"# {json.dumps(note)[1:-1]}" for note in notes]
    lines += [f"kernel: {_word(name)}", f"recorded: {name}{SUFFIX}", f"arch: {one.arch}", "args:"]
    lines += [f"  {_word(key)}: {value}" for key, value in args.lines.items()]
    lines += ["require:", *(f"  - {term}" for term in args.require)] if args.require else []
    return "\n".join(lines) + "\n"


def _word(name: str) -> str:
    is_value = name.lower() in ("null", "true", "false", "yes", "no", "on", "off")
    return f'"{name}"' if is_value else name


def _decoded(data: Any, seen: list[Described]) -> Any:
    """The signature as plain values. Variables that must be equal are one object."""
    if isinstance(data, list):
        return [_decoded(item, seen) for item in data]
    if not isinstance(data, dict) or not data.keys() & {"class", "same"}:
        return data
    if "same" in data:
        return seen[data["same"]]
    seen.append(item := {"class": data["class"]})
    item.update((name, _decoded(value, seen)) for name, value in data["fields"])
    return item


def _flattened(parameters: list[Described]) -> Iterator[Described]:
    for item in parameters:
        if item["class"] == "TupleParam":
            yield from _flattened(item["params"])
        elif not item["class"].startswith("Const"):
            yield item


class _Arguments:
    """The lines of `args` and of `require`."""

    def __init__(self) -> None:
        self.lines: dict[str, str] = {}
        self.require: dict[str, None] = {}
        self._names: dict[int, str] = {}  # of sizes and strides, by the id of their variable
        self._count = 0

    def add(self, kind: IrType, item: Described) -> None:
        name = _identifier(item.get("name", f"arg{len(self.lines)}"))
        while name in (*self.lines, "arch", "storage", "stream") or re.fullmatch(r"[ns]\d+", name):
            name += "_"
        dtype = item["dtype"]["dtype"] if "dtype" in item else kind.dtype
        if dtype not in DTYPES:
            raise ValueError(f"{name} is a {dtype}, which a manifest cannot describe")
        if kind.kind == "scalar":
            self.lines[name] = dtype
            self._multiple(name, item.get("divisibility") or 1)
            if id(item) in self._names:
                self.require[f"{name} == {self._names[id(item)]}"] = None
            return
        keys: dict[str, object] = {"dtype": dtype}
        if kind.kind == "pointer":
            keys |= {"shape": [self._name("n", None)], "pointer": "true"}
        else:
            keys |= self._layout(kind, item)
        if (align := max(kind.align, item.get("data_alignment") or 1)) != 16:
            keys["align"] = align
        text = ", ".join(f"{key}: {value}" for key, value in keys.items()).replace("'", "")
        self.lines[name] = f"{{{text}}}"

    def _layout(self, kind: IrType, item: Described) -> dict[str, object]:
        shape: list[int | str] = []
        strides: list[int | str] = []
        multiples, nothing = [], [None] * len(kind.shape)
        for size, variable in zip(kind.shape, item.get("shape") or nothing, strict=True):
            shape.append(size if isinstance(size, int) else self._name("n", variable))
            self._multiple(shape[-1], _multiple_of(size, variable))
        for stride, variable in zip(kind.strides, item.get("strides") or nothing, strict=True):
            strides.append(stride if isinstance(stride, int) else self._name("s", variable))
            multiples.append(_multiple_of(stride, variable))
        keys: dict[str, object] = {"shape": shape, "strides": strides}
        return keys | ({"stride_multiple": multiples} if max(multiples) > 1 else {})

    def _name(self, prefix: str, variable: object) -> str:
        if id(variable) not in self._names or not isinstance(variable, dict):
            self._names[id(variable)] = f"{prefix}{self._count}"
            self._count += 1
        return self._names[id(variable)]

    def _multiple(self, name: int | str, multiple: int) -> None:
        if multiple > 1:
            self.require[f"{name} % {multiple} == 0"] = None


def _multiple_of(leaf: int | Dynamic, variable: object) -> int:
    stated = variable.get("divisibility") if isinstance(variable, dict) else None
    return 1 if isinstance(leaf, int) else math.lcm(leaf.multiple, stated or 1)
