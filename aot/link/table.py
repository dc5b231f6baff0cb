"""Generating the table that `dispatch.h` declares, from a library's description."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from aot.model.arch import chips_that_run
from aot.model.conditions import INT64_MAX, Term
from aot.model.description import Description, LibraryVariant
from aot.model.dtypes import BOOL, DTYPES
from aot.model.spec import ANY, INT32_MAX, OVERLAPS, Absent, Scalar, Signature, Tensor

DESCRIPTION_FILE = "description.json"

_OPS = {"and": "AND", "or": "OR", "+": "ADD", "-": "SUB", "*": "MUL", "//": "DIV", "%": "MOD"}
_OPS |= {"==": "EQ", "!=": "NE", "<": "LT", "<=": "LE", ">": "GT", ">=": "GE"}
_SYMBOL = re.compile(r"v[0-9a-f]+")

_NO_RULE = 0, -1, 1  # for the stride of a dense tensor

Probe = tuple[int, int]


class _Array:
    """A C array of runs of rows, in which equal runs are stored once."""

    def __init__(self, declaration: str) -> None:
        self._declaration = declaration
        self._rows: list[str] = []
        self._starts: dict[tuple[str, ...], int] = {}

    def add(self, *rows: str) -> int:
        if rows not in self._starts:
            self._starts[rows] = len(self._rows)
            self._rows += rows
        return self._starts[rows]

    def __str__(self) -> str:
        return f"const {self._declaration}[] = {{\n" + ",\n".join(self._rows or ["0"]) + "};"


def _row(*fields: object) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def _int64(value: int) -> str:
    return "INT64_MIN" if value < -INT64_MAX else f"{min(int(value), INT64_MAX)}"


def _text(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode()) + '"'


def generate(description: Description) -> str:
    """C source for the table. Users' text reaches it only as escaped bytes."""
    table = _Table()
    members = description.members
    if not all(_SYMBOL.fullmatch(member.symbol) for member in members):
        raise ValueError("a variant's symbol is malformed")
    table.variants.add(*map(table.variant, members))
    families = table.index(members)
    message = (
        f"no variant of '{description.kernel}' for {description.arch} accepts this call; "
        "describe() lists what each accepts"
    )
    return "\n".join(
        (
            '#include "dispatch.h"',
            "typedef int Launch(void*, const TVMFFIAny*, int32_t, TVMFFIAny*);",
            *(f"Launch __tvm_ffi_{member.symbol};" for member in members),
            *map(str, vars(table).values()),
            f"const int32_t aot_family_count = {families};",
            f"const int32_t aot_chips[] = {_row(*chips_that_run(description.arch), 0)};",
            f"const char aot_miss_message[] = {_text(message)};",
            '__asm__(".pushsection .rodata\\n.globl aot_description\\n.hidden aot_description\\n"',
            f'"aot_description: .incbin \\"{DESCRIPTION_FILE}\\"\\n.byte 0\\n.popsection");\n',
        )
    )


class _Table:
    def __init__(self) -> None:
        self.dims = _Array("Dim aot_dims")
        self.args = _Array("Arg aot_args")
        self.arg_lists = _Array("int32_t aot_arg_lists")
        self.terms = _Array("Term aot_terms")
        self.variants = _Array("Variant aot_variants")
        self.probes = _Array("Probe aot_probes")
        self.entries = _Array("Entry aot_entries")
        self.families = _Array("Family aot_families")

    def variant(self, member: LibraryVariant) -> str:
        signature = member.signature
        first_stride_name = len(signature.variables)
        names = signature.variables + signature.stride_names
        seen: set[str] = set()
        args = [str(self.args.add(self.arg(arg, signature, names, seen))) for arg in signature.call]
        terms = signature.all_conditions
        require = self.all_of(terms, names) if terms else -1
        derived = [str(self.term(arg.value, names)) for arg in signature.derived]
        names_strides = any(
            rule in names and rule != ANY for t in signature.tensors for rule in t.strides
        )
        return _row(
            *(self.arg_lists.add(*args), require, self.arg_lists.add(*derived), len(derived)),
            *(first_stride_name, len(names), int(names_strides)),
            *(_int64(member.group), f"__tvm_ffi_{member.symbol}"),
        )

    def arg(
        self, arg: Tensor | Scalar | Absent, signature: Signature, names: list[str], seen: set[str]
    ) -> str:
        """One argument's row. `seen` grows by the dimensions that it is the first to use."""
        if isinstance(arg, Absent):
            return _row("ABSENT", _row(0, 0, 0), 0, 0, 0, 0, 0, 0, 0, -1)
        dtype = DTYPES[arg.dtype]
        code = _row(dtype.code, dtype.bits, dtype.lanes)
        if isinstance(arg, Scalar):
            if not dtype.is_integer:
                return _row("REAL", code, 0, 0, 0, 0, 0, 0, 0, -1)
            kind = "BOOLEAN" if dtype.code == BOOL else "INTEGER"
            name = names.index(arg.name) if arg.name in signature.tied else -1
            return _row(kind, code, 0, 0, 0, 0, *map(_int64, dtype.bounds), 0, name)
        rank = len(arg.shape)
        order = arg.order or tuple(reversed(range(rank)))
        dims = []
        for position, size in enumerate(arg.shape):
            place = order.index(position), int(arg.loops[position]) if arg.loops else position
            stride = _stride(*arg.stride_rules[position], names) if arg.order is None else _NO_RULE
            if isinstance(size, int):
                dims.append(_row("FIXED", *place, size, *stride))
            else:
                kind = "NAMED_AGAIN" if size in seen else "NAMED_FIRST"
                dims.append(_row(kind, *place, names.index(size), *stride))
                seen.add(size)
        kind = "STRIDED" if arg.order is None else "DENSE"
        largest = INT64_MAX if signature.wide else INT32_MAX
        start, overlap = self.dims.add(*dims), OVERLAPS.index(arg.overlap)
        return _row(kind, code, rank, start, int(arg.align), int(arg.out), 0, largest, overlap, -1)

    def all_of(self, terms: Sequence[Term], names: list[str]) -> int:
        if len(terms) == 1:
            return self.term(terms[0], names)
        # Balanced, as the dispatcher evaluates by recursion.
        half = len(terms) // 2
        sides = self.all_of(terms[:half], names), self.all_of(terms[half:], names)
        return self.terms.add(_row("AND", *sides, 0))

    def term(self, term: Term, names: list[str]) -> int:
        if isinstance(term, int):
            return self.terms.add(_row("NUMBER", 0, 0, _int64(term)))
        if isinstance(term, str):
            return self.terms.add(_row("NAME", 0, 0, names.index(term)))
        op, left, right = term
        return self.terms.add(_row(_OPS[op], self.term(left, names), self.term(right, names), 0))

    def index(self, members: Sequence[LibraryVariant]) -> int:
        """Add the families, and return their number."""
        families: dict[tuple[int, tuple[Probe, ...]], list[tuple[int, int]]] = defaultdict(list)
        for position, member in enumerate(members):
            fixed = _fixed_parts(member.signature)
            key = len(member.signature.call), tuple(fixed)
            families[key].append((_hash(member.group, fixed.values()), position))
        for (arg_count, probes), entries in families.items():
            first_probe = self.probes.add(*(_row(*probe) for probe in probes))
            first_entry = self.entries.add(*(_row(f"{h}u", at) for h, at in sorted(entries)))
            best = entries[0][1]
            self.families.add(
                _row(arg_count, first_probe, len(probes), first_entry, len(entries), best)
            )
        return len(families)


def _stride(rule: int | str, multiple: int, names: list[str]) -> tuple[object, ...]:
    if isinstance(rule, int):
        return 1, -1, _int64(rule)
    return 0, names.index(rule) if rule != ANY and rule in names else -1, _int64(multiple)


def _fixed_parts(signature: Signature) -> dict[Probe, int]:
    fixed = {}
    for position, arg in enumerate(signature.call):
        if isinstance(arg, Tensor):
            dtype = DTYPES[arg.dtype]
            fixed[position, -1] = dtype.code | dtype.bits << 8 | dtype.lanes << 16
            fixed |= {(position, i): n for i, n in enumerate(arg.shape) if isinstance(n, int)}
    return fixed


def _hash(group: int, values: Iterable[int]) -> int:
    for value in values:
        group = (group * 0x9E3779B97F4A7C15 + value) % 2**64
    return group
