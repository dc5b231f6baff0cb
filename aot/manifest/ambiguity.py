"""Find variants that accept the same call but pass different values to their kernel.

Each variant's calls lie within bounds on its sizes. A k-d split of those bounds sets most pairs
aside. For the rest there is a search for sizes that both accept, and then a proof that none exist.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from aot.manifest.model import Point
from aot.manifest.reach import Effects
from aot.model import conditions
from aot.model.arch import chips_that_run
from aot.model.conditions import Term
from aot.model.labels import spell, spell_point
from aot.model.sizes import Sizes, solve
from aot.model.spec import Signature, Tensor

# The work allowed, where comparing one pair costs 1: a fixed amount, and more for each variant.
_WORK, _WORK_EACH = 50_000, 3
_FAILED_SEARCH = 200
_MOST_TRIED = 5_000  # values, in a proof that tries them all
_ANY = -math.inf, math.inf
_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

Bounds = dict[object, tuple[float, float]]


class _Item(NamedTuple):
    point: Point
    bounds: Bounds
    effect: dict[str, str]


def find(points: Sequence[Point], selectors: Sequence[str], effects: Effects) -> dict[str, str]:
    """The axes of `effects` in which variants overlap, each with a clause that gives an example.

    For `n % $block == 0`, that is {"block": "block=2 and block=4 both accept x[4]"}. An axis that
    is undecided when the work runs out is returned too.
    """
    groups: dict[object, list[_Item]] = defaultdict(list)
    known: dict[tuple[str, Signature], tuple[object, Bounds]] = {}
    for point in points if effects else ():
        form = point.variant.arch, point.variant.signature
        types, bounds = known.get(form) or known.setdefault(form, _types_and_bounds(*form))
        effect = {axis: by[spell(point.labels[axis])] for axis, by in effects.items()}
        chosen = (spell(point.labels[axis]) for axis in selectors)
        groups[(types, *chosen)].append(_Item(point, bounds, effect))

    search = _Search(_WORK + _WORK_EACH * len(points))
    found: dict[str, str] = {}
    pending = list(groups.values())[::-1]
    while pending:
        items = pending.pop()
        left = (axis for axis in effects if axis not in found)
        axes = [a for a in left if any(one.effect[a] != items[0].effect[a] for one in items)]
        if axes and search.work > 0 and (halves := _split(items)):
            search.work -= len(items) / 50
            pending += halves[::-1]
        else:
            found |= {axis: example for axis in axes if (example := search.example(items, axis))}
    return {axis: found[axis] for axis in effects if axis in found}


def _types_and_bounds(arch: str, signature: Signature) -> tuple[object, Bounds]:
    """What a call's types must be, and bounds on its chip and on terms made of its sizes."""
    chips = chips_that_run(arch)
    bounds: Bounds = {"chip": (chips[0], chips[-1])}
    places: dict[str, Term] = {}
    for place, size in _places(signature).items():
        if isinstance(size, int):
            bounds[place] = size, size
        else:
            places.setdefault(size, place)
    terms = [conditions.substitute(term, places) for term in signature.require]
    for term in terms[:]:
        match term:
            case ("==", a, ("*", int(number), str(b)) | ("*", str(b), int(number))):
                terms.append(("==", ("//", a, b), number))
    bounds = _bounds(terms) | bounds
    types = ((a.dtype, len(a.shape)) if isinstance(a, Tensor) else type(a) for a in signature.call)
    return tuple(types), bounds


def _places(signature: Signature) -> dict[str, int | str]:
    """Each size, under a name for its place in the call, as variants may name it differently."""
    tensors = enumerate(signature.tensors)
    return {f"{i}.{j}": size for i, tensor in tensors for j, size in enumerate(tensor.shape)}


def _split(items: list[_Item]) -> list[list[_Item]]:
    """Split `items` in two, keeping together any pair that may overlap, if that saves work."""
    for subject in {**items[0].bounds, **items[len(items) // 2].bounds, **items[-1].bounds}:
        spans = [item.bounds.get(subject, _ANY) for item in items]
        ends = sorted({high for _, high in spans})
        if len(ends) > 1:
            cut = ends[len(ends) // 2 - 1]
            below = [item for item, span in zip(items, spans, strict=True) if span[0] <= cut]
            above = [item for item, span in zip(items, spans, strict=True) if span[1] > cut]
            if len(below) ** 2 + len(above) ** 2 < len(items) ** 2:
                return [half for half in (below, above) if half]
    return []


class _Search:
    def __init__(self, work: float) -> None:
        self.work = work
        self._solved: dict[tuple[Term, ...], Sizes | None] = {}

    def example(self, items: list[_Item], axis: str) -> str | None:
        kinds = defaultdict(list)
        for item in items:
            kinds[item.effect[axis]].append(item.point)
        for one, other in itertools.combinations(kinds.values(), 2):
            for a, b in itertools.product(one, other):
                self.work -= 1
                meet = {*chips_that_run(a.variant.arch)} & {*chips_that_run(b.variant.arch)}
                call = meet and self._common_call(a.variant.signature, b.variant.signature)
                if self.work < 0:
                    return "there are too many variants to rule out that two accept the same call"
                if call:
                    return f"{spell_point(a.labels)} and {spell_point(b.labels)} {call}"
        return None

    def _common_call(self, a: Signature, b: Signature) -> str | None:
        """Say which non-empty shapes both accept. Addresses and paddings never rule a call out."""
        same: dict[str, Term] = {}

        def root(term: Term) -> Term:
            if isinstance(term, tuple):
                return term[0], root(term[1]), root(term[2])
            return root(same[term]) if isinstance(term, str) and term in same else term

        terms: list[Term] = list(_layout_conditions(a, b))
        for signature in (a, b):
            names: dict[str, Term] = {}
            for place, size in _places(signature).items():
                equal = names.setdefault(size, place) if isinstance(size, str) else size
                x, y = sorted((root(place), root(equal)), key=lambda end: isinstance(end, int))
                if x != y:
                    if not isinstance(x, str):
                        return None
                    same[x] = y
            terms += (conditions.substitute(term, names) for term in signature.require)
        sizes: Sizes = defaultdict(lambda: 1)
        is_decided = True
        for part in _independent(list(dict.fromkeys(map(root, terms)))):
            if (solved := self._solve(part)) is None:
                return None
            sizes.update(solved)
            is_decided &= bool(solved) or not conditions.names(part[0])
        if not is_decided:
            return "have conditions that could not be shown to exclude each other"
        found = (conditions.evaluate(root(place), sizes) for place in _places(a))
        shapes = (f"{t.name}{[next(found) for _ in t.shape]}" for t in a.tensors)
        return f"both accept {', '.join(shapes)}"

    def _solve(self, terms: tuple[Term, ...]) -> Sizes | None:
        """Sizes that meet `terms`. They are None if none can, and empty if that is undecided."""
        names = tuple(dict.fromkeys(name for term in terms for name in conditions.names(term)))
        if not names:
            return {} if conditions.evaluate(terms[0], {}) else None
        if terms not in self._solved:
            signature = Signature((Tensor("", "", names, None, 1, False),), terms)
            found = solve(signature, dict.fromkeys(names, 1))
            self.work -= _FAILED_SEARCH if found is None and len(names) > 1 else 5
            # Only a size has a dot in its name. A stride or an integer may be 0 or negative.
            positive: list[Term] = [(">=", name, 1) for name in names if "." in name]
            self._solved[terms] = found or (None if self._excludes([*terms, *positive]) else {})
        return self._solved[terms]

    def _excludes(self, terms: list[Term]) -> bool:
        """Whether it can be proved that no values meet all of `terms`."""
        self.work -= 0.1
        if 0 in terms or self.work < 0:
            return 0 in terms
        for at, term in enumerate(terms):
            rest = terms[:at] + terms[at + 1 :]
            match term:
                case ("and", a, b):
                    return self._excludes([a, b, *rest])
                case ("or", a, b):
                    return self._excludes([a, *rest]) and self._excludes([b, *rest])
                case ("==", str(name), b) | ("==", b, str(name)) if name not in conditions.names(b):
                    return self._excludes([conditions.substitute(one, {name: b}) for one in rest])
        bounds = _bounds(terms)
        if any(low > high for low, high in bounds.values()):
            return True
        names = list(dict.fromkeys(name for term in terms for name in conditions.names(term)))
        return any(_none_fits(one, terms, bounds) for one in (*([n] for n in names), names))


def _none_fits(names: list[str], terms: list[Term], bounds: Bounds) -> bool:
    """Try every value of `names` that the bounds allow, or else every remainder."""
    own = [term for term in terms if {*conditions.names(term)} <= {*names}]
    spans = [bounds.get(name, _ANY) for name in names]
    if math.prod(high - low + 1 for low, high in spans) > _MOST_TRIED:
        periods: dict[Term, int] = {}
        for term in own:
            match term:
                case (_, ("%", str(), int(period)), int()):
                    periods[term] = period
        own, spans = [*periods], [(0, math.lcm(*periods.values()))] * len(names)
    tried = (range(int(low), int(high) + 1) for low, high in spans)
    return math.prod(high - low + 1 for low, high in spans) <= _MOST_TRIED and not any(
        all(conditions.evaluate(term, dict(zip(names, values, strict=True))) for term in own)
        for values in itertools.product(*tried)
    )


def _bounds(terms: Iterable[Term]) -> Bounds:
    """The bounds that comparisons put on sums. Equal sums share a key, however they are written."""
    bounds: Bounds = {}
    for term in terms:
        if not (isinstance(term, tuple) and term[0] in _MIRRORED):
            continue
        op, parts = term[0], _summands(("-", *term[1:]))
        number = -parts.pop(1, 0)
        ordered = sorted(((one, times) for one, times in parts.items() if times), key=repr)
        scale = math.gcd(*(times for _, times in ordered)) or 1
        if ordered and ordered[0][1] < 0:
            op, scale = _MIRRORED[op], -scale
        key = tuple((one, times // scale) for one, times in ordered)
        subject = key[0][0] if len(key) == 1 else key
        down, up = number // scale, -(-number // scale)
        low, high = bounds.get(subject, _ANY if key else (0, 0))
        bounds[subject] = (
            low if "<" in op else max(low, down + 1 if op == ">" else up),
            high if ">" in op else min(high, up - 1 if op == "<" else down),
        )
    return bounds


def _summands(term: Term, times: int = 1) -> Counter[Term]:
    """A term as a sum of multiples, in which a number is a multiple of 1."""
    match term:
        case ("+" | "-" as op, a, b):
            total = _summands(a, times)
            total.update(_summands(b, times if op == "+" else -times))
            return total
        case ("*", int(number), a) | ("*", a, int(number)):
            return _summands(a, times * number)
    return Counter({1: term * times} if isinstance(term, int) else {term: times})


def _layout_conditions(a: Signature, b: Signature) -> Iterator[Term]:
    """Where two layouts nest a pair of dimensions differently, one of the pair must be 1."""
    for index, pair in enumerate(zip(a.tensors, b.tensors, strict=True)):
        rank = len(pair[0].shape)
        # Strides say only which dimension is the innermost.
        first, second = (t.order or [rule != 1 for rule, _ in t.stride_rules] for t in pair)
        for i, j in itertools.combinations(range(rank), 2):
            if (first[i] - first[j]) * (second[i] - second[j]) < 0:
                yield "or", ("==", f"{index}.{i}", 1), ("==", f"{index}.{j}", 1)


def _independent(terms: list[Term]) -> list[tuple[Term, ...]]:
    """`terms` in groups that share no name, so that each is searched alone, the smallest first."""
    parts: list[tuple[set[str], tuple[Term, ...]]] = []
    for term in terms:
        names = set(conditions.names(term))
        joined = [part for part in parts if part[0] & names]
        parts = [part for part in parts if not part[0] & names]
        members = (*(one for part in joined for one in part[1]), term)
        parts.append((names.union(*(part[0] for part in joined)), members))
    return [members for _, members in sorted(parts, key=lambda part: len(part[0]))]
