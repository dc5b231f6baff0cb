"""Find the 32-bit products of sizes in a traced kernel, and the conditions under which they fit.

This runs the trace on symbols. A size is its name, and a loop's counter or a block's index is the
greatest value that it takes. Whatever comes from memory is unknown, and so is all made of it.
"""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from aot.model import conditions
from aot.model.conditions import Term
from aot.model.spec import ANY, INT32_MAX, Signature, Tensor

LEAF = re.compile(r"[^(),:]+")
_FUNCTION = re.compile(r'^.*function_type.*sym_name = "([^"]+)".*\n', re.M)
_LINE = re.compile(r'( *)(?:(%\w+)(?::(\d+))? = )?"?([\w.^]+)"?\(?((?:%[\w#]+|, )*)(.*)')
_QUOTED = re.compile(r'!cute\.\w+<[^"!]*"([^"]*)"')
_ARITHMETIC = re.compile(r"(?:arith\.|cute\.tuple_)(add|sub|mul|shl|shr|\w*div|rem|mod|min|max)")
_COMPARISONS = ("==", "!=", *("<", "<=", ">", ">=") * 2)
# These only regroup their operands' dynamic values.
_REGROUPING = re.compile(
    r"arith\.(ext.i|trunci|index_cast)|cute\.(assume|to_int_tuple|group_modes|make_view"
    r"|make_(int_tuple|shape|stride|layout|ordered_layout|identity_tensor)"
    r"|get_(layout|shape|leaves|scalars))"
)
_LARGEST_TILE = 1 << 16
_LONGEST_TERM = 48


class _Value(NamedTuple):
    term: Term
    is_exact: bool = True  # or else `term` is the greatest value that it takes


# One integer, or the `?` of a tuple or a layout in the order that its type spells them.
_Values = list[_Value | None]
_ONE = _Value(1)


class Products:
    """`limits` keep the products from overflowing, and `spans` the layouts that the code makes."""

    def __init__(self, text: str, signature: Signature, fakes: Sequence[Any]) -> None:
        self.limits: dict[Term, None] = {}
        self.spans: dict[Term, None] = {}
        self._guards: tuple[Term, ...] = ()  # the conditions under which the current line runs
        shapes = [tensor.shape for tensor in signature.tensors]
        fixed = [[size for size in shape if isinstance(size, int)] for shape in shapes]
        self._fixed = {size for sizes in fixed for size in sizes if size > 1}
        self._is_huge = any(math.prod(sizes) > INT32_MAX for sizes in fixed)
        _, *parts = _FUNCTION.split(text)
        self._functions = dict(zip(parts[::2], parts[1::2], strict=True))
        args: list[_Values] = [
            _tensor(arg, fake)
            if isinstance(arg, Tensor)
            else [_Value(arg.name) if arg.name in signature.tied else None]
            for arg, fake in zip(signature.args, fakes, strict=False)
        ]
        args += ([_Value(arg.value)] for arg in signature.derived)
        self._run(parts[-1], args, {}, ())

    def _run(
        self, body: str, entering: list[_Values], known: dict[str, _Values], outer: tuple[Term, ...]
    ) -> None:
        """Follow a function, whose arguments are `entering`, under the conditions `outer`."""
        owners: dict[int, str] = {}  # by indentation: the result of the open `if` or loop
        guards: dict[int, Term] = {}  # and the condition of the open branch
        for line in body.splitlines():
            depth = len(line) - len(line.lstrip())
            if line[depth:].startswith("}"):
                if (guard := guards.pop(depth, None)) and line.endswith("}, {"):
                    guards[depth] = "==", guard, 0
                continue
            if not (match := _LINE.match(line)):
                continue
            _, result, count, name, operands, rest = match.groups("")
            args = [known.get(one, []) for one in operands.split(", ") if one]
            first = [values[0] if values else None for values in args]
            self._guards = (*outer, *guards.values())
            if name == "^bb0":
                pairs = zip(re.findall(r"(%\w+): (.)", line), entering, strict=False)
                for (one, kind), values in pairs:
                    known[one] = list(map(_at_most, values)) if owners and kind == "i" else values
            elif line.endswith("({"):
                owners[depth], entering = result + "#" * bool(count), args
                if name == "scf.for":
                    entering = [[_apply("sub", first[1], _ONE)], *args[3:]]
                elif name == "scf.if" and first[0] and first[0].is_exact:
                    guards[depth] = first[0].term
            elif name == "scf.yield":
                for at, values in enumerate(args):
                    one = owners[depth - 2].replace("#", f"#{at}")
                    if (before := known.get(one, values)) != values or len(values) == 1:
                        both = itertools.zip_longest(before, values)
                        values = [_at_most(_apply("max", *pair)) for pair in both]
                    known[one] = values
            elif name == "cuda.launch_cfg.create":
                known[result] = [*first[:3], *first[-4:-1]]
            elif callee := re.search(r'callee = [^,}]*@"?([^,}"]+)', rest):
                launch = args.pop(0) if name.startswith("cuda.launch") else []
                registers = (f"{one}.{axis}" for one in ("ntid", "nctaid") for axis in "xyz")
                sizes = {one: [size] for one, size in zip(registers, launch, strict=False)}
                if function := self._functions.pop(callee[1], None):  # which ends a recursion
                    self._run(function, args, sizes, self._guards)
                    self._functions[callee[1]] = function
            elif register := name.partition("nvvm.read.ptx.sreg.")[2]:
                (size,) = known.get(f"n{register}", [None])
                known[result] = known.get(register) or [_at_most(_apply("sub", size, _ONE))]
            elif result:
                values = self._evaluate(name, args, first, rest)
                texts = _QUOTED.findall(rest.rpartition(" -> ")[2])
                known[result], left = values, iter(values)
                for at in range(int(count or 0)):
                    is_dynamic = not texts[at:] or "?" in texts[at]
                    known[f"{result}#{at}"] = (
                        [next(left, None)] if is_dynamic else _leaves(texts[at], [])
                    )

    def _evaluate(self, name: str, args: list[_Values], first: _Values, rest: str) -> _Values:
        attributes, _, types = rest.rpartition(" : (")
        given, _, made = types.rpartition(" -> ")
        texts, text = _QUOTED.findall(given), "".join(_QUOTED.findall(made)[:1])
        is_narrow = made == "i32" or ("?" in text and "i64" not in text)
        if name == "arith.constant":
            number = re.search(r"value = (-?\d+) : i", attributes)
            return [_Value(int(number[1]))] if number else []
        if text.lstrip("-").isdigit() and made.startswith("!"):
            return _leaves(text, [])
        if name == "arith.trunci" and is_narrow and first[0] and first[0].is_exact:
            self._require(first[0], self.limits)
        if _REGROUPING.fullmatch(name):
            values = [value for one in args[name == "cute.make_view" :] for value in one]
            if name in ("cute.make_layout", "cute.make_ordered_layout"):
                return self._layout(text, values, len(args) == 1 or "ordered" in name)
            return values[: text.count("?")] if text and not made.startswith("(") else values
        if (match := _ARITHMETIC.match(name)) and len(args) == 2 and "(" not in text:
            op, (a, b) = "ceildiv" if "ceil" in name else match[1].removeprefix("floor"), first
            if op in ("mul", "shl") and not self._scales(op, a, b):
                return [None]
            value = _apply(op, a, b)
            if is_narrow and op in ("add", "mul", "shl"):
                # A part fits if the whole does, provided that the other part cannot shrink it.
                parts = [part for part, other in ((a, b), (b, a)) if other and _grows(op, other)]
                self._require(value, self.limits, *parts)
            return [value]
        if name == "arith.cmpi" and first[0] and first[1] and all(v and v.is_exact for v in first):
            op = _COMPARISONS[int(re.findall(r"predicate = (\d+)", attributes)[0])]
            return [_Value(conditions.substitute((op, first[0].term, first[1].term), {}))]
        if name == "arith.select":
            return [_at_most(_apply("max", *first[1:]))]
        if not (texts and name.startswith("cute.")):
            return []
        shape, _, stride = texts[0].partition(":")
        sizes, strides = _leaves(shape, args[0]), args[0][shape.count("?") :]
        modes = [int(one) for one in re.findall(r"(?:i32: |, )(\d+)", attributes)]
        if name == "cute.get_stride":
            return strides
        if name in ("cute.size", "cute.cosize", "cute.tuple_product"):
            values = args[0]
            for mode in modes:
                shape, values = _pick(shape, values, [mode])
            value = _product(_leaves(shape, values))
            if name == "cute.cosize":
                value = None if modes else _apply("add", _span(texts[0], args[0]), _ONE)
            if is_narrow:
                self._require(value, self.limits)
            return [value]
        if name in ("cute.select", "cute.slice"):
            if name == "cute.slice":
                modes = [at for at, one in enumerate(split_modes(texts[-1])) if "_" in one]
            values = _pick(shape, args[0], modes)[1] + _pick(stride, strides, modes)[1]
            return values if len(values) == text.count("?") else []
        if name.endswith(("_divide", "ceil_div")) and "?" not in texts[-1]:
            tiles = (
                texts[-1].strip("[]").split(";") if ":" in texts[-1] else LEAF.findall(texts[-1])
            )
            steps = [_product(_leaves(tile.partition(":")[0], [])) for tile in tiles]
            rests = map(_apply, itertools.repeat("ceildiv"), sizes, steps + [_ONE] * len(sizes))
            values = [v for v, one in zip(rests, LEAF.findall(shape), strict=True) if "?" in one]
            is_flat = shape.count("(") < 2 and len(values) == text.partition(":")[0].count("?")
            return values if is_flat else []
        return []

    def _scales(self, op: str, *factors: _Value | None) -> bool:
        """Whether a product counts elements. An index that is hashed or packed is meant to wrap."""
        if all(one and one.is_exact for one in factors):
            return True
        numbers = [one.term for one in factors if one and one.is_exact]
        return op == "mul" and all(
            0 <= number <= _LARGEST_TILE or any(number % size == 0 for size in self._fixed)
            for number in numbers
            if isinstance(number, int)
        )

    def _layout(self, text: str, values: _Values, is_dense: bool) -> _Values:
        shape = text.partition(":")[0]
        if is_dense:
            values = values[: shape.count("?")]
        if "i64" not in text.partition(":")[2] and "@" not in text:
            dense = _apply("sub", _product(_leaves(shape, values)), _ONE)
            self._require(dense if is_dense else _span(text, values), self.spans)
        return values

    def _require(
        self, value: _Value | None, found: dict[Term, None], *parts: _Value | None
    ) -> None:
        """Note that `value` must fit 32 bits. Its `parts` then fit too."""
        if not value or not (isinstance(value.term, int) or "*" in conditions.render(value.term)):
            return
        names = conditions.names(value.term)
        corners = itertools.islice(itertools.product((INT32_MAX, 1), repeat=len(names)), 64)
        limit = self._limit(value)
        if (names or self._is_huge) and not all(
            conditions.evaluate(("<=", value.term, INT32_MAX), dict(zip(names, one, strict=True)))
            for one in corners
        ):
            for part in filter(None, parts):
                found.pop(self._limit(part), None)
            found[limit] = None

    def _limit(self, value: _Value) -> Term:
        limit: Term = "<=", value.term, INT32_MAX
        for guard in filter(conditions.names, self._guards):
            limit = "or", ("==", guard, 0), limit
        return limit


def split_modes(text: str) -> list[str]:
    """The items of a tuple such as `(4,(?,8))`. Anything else has none."""
    items, depth = [""], 0
    for character in text[1:-1]:
        depth += (character == "(") - (character == ")")
        items[-1:] = [items[-1], ""] if character == "," and not depth else [items[-1] + character]
    return items if text.startswith("(") else []


def _pick(text: str, values: _Values, modes: Iterable[int]) -> tuple[str, _Values]:
    """Some items of a tuple, with their dynamic values."""
    items, left = split_modes(text) or [text], iter(values)
    own = [[next(left, None) for _ in range(item.count("?"))] for item in items]
    kept = [mode for mode in modes if mode < len(items)]
    return ",".join(items[at] for at in kept), [value for at in kept for value in own[at]]


def _leaves(text: str, values: _Values) -> _Values:
    """All the numbers of a type, with `values` in place of its `?`."""
    left = iter(values)
    return [
        next(left, None) if "?" in one else _Value(int(one)) if one.lstrip("-").isdigit() else None
        for one in LEAF.findall(text)
    ]


def _tensor(tensor: Tensor, fake: Any) -> _Values:
    strides: _Values = [None if rule == ANY else _Value(rule) for rule, _ in tensor.stride_rules]
    for rank in tensor.order or ():
        ranked = zip(tensor.shape, tensor.order or (), strict=True)
        strides.append(_product([_Value(size) for size, inner in ranked if inner < rank]))
    values: _Values = [_Value(size) for size in tensor.shape if isinstance(size, str)]
    return values + [v for v, s in zip(strides, fake.stride, strict=True) if not isinstance(s, int)]


def _product(values: _Values) -> _Value | None:
    return functools.reduce(functools.partial(_apply, "mul"), values or [_ONE])


def _span(layout: str, values: _Values) -> _Value | None:
    """The offset of a layout's last element."""
    leaves, total = _leaves(layout, values), _at_most(_Value(0))
    for size, stride in zip(leaves, leaves[len(leaves) // 2 :], strict=False):
        total = _apply("add", total, _apply("mul", _apply("sub", size, _ONE), stride))
    return total


def _grows(op: str, by: _Value) -> bool:
    return by.term > 0 if isinstance(by.term, int) else op == "add" and not by.is_exact


def _at_most(value: _Value | None) -> _Value | None:
    return value and _Value(value.term, False)


def _apply(op: str, left: _Value | None, right: _Value | None) -> _Value | None:
    if not (left and right):
        return _at_most(left or right) if op == "max" else None
    a, b, is_exact = left.term, right.term, left.is_exact and right.is_exact
    if op in ("shl", "shr"):
        if not (right.is_exact and isinstance(b, int) and 0 <= b < 63):
            return None
        op, b = "mul" if op == "shl" else "div", 1 << b
    if not right.is_exact and op not in ("add", "mul", "min", "max"):
        return _at_most(left) if op == "sub" and left.is_exact else None
    if op in ("rem", "mod") and not is_exact:
        return _apply("min", left, _apply("sub", right, _ONE))
    # A kernel that has no work may never divide by its size of 0, but a condition would.
    divisor: Term = b if isinstance(b, int) and b else ("+", b, ("==", b, 0))
    terms: dict[str, Term] = {
        "add": b if a == 0 else a if b == 0 else ("+", a, b),
        "sub": ("-", a, b),
        "mul": b if a == 1 else a if b == 1 else 0 if 0 in (a, b) else ("*", a, b),
        "div": ("//", a, divisor),
        "ceildiv": a if b == 1 else ("//", ("+", a, ("-", b, 1)), divisor),
        "rem": ("%", a, divisor),
        "mod": ("%", a, divisor),
        "min": a if a == b else ("-", a, ("*", (">", a, b), ("-", a, b))),
        "max": a if a == b else ("+", a, ("*", ("<", a, b), ("-", b, a))),
    }
    term = conditions.substitute(terms[op], {})
    return _Value(term, is_exact) if len(conditions.leaves(term)) <= _LONGEST_TERM else None
