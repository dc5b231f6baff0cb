"""The combinations of a manifest's axes that `exclude` leaves.

A set of rules is an integer with a bit for each, so testing a combination costs one AND for each
axis, however many combinations a rule covers.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from aot.errors import suggest
from aot.formats.manifest_summary import Rule
from aot.manifest.axes import Axis
from aot.manifest.nodes import Invalid, Node, Problems
from aot.model.arch import find_arch
from aot.model.labels import LabelIndex, spell

MAX_VARIANTS = 250_000
MAX_VALUES = 50_000_000  # in all variants together
_MAX_STEPS = 500_000  # in the searches for a combination of `tune` that no rule excludes
_REMEMBERED = 4096

Combination = tuple[int, ...]  # a position on each axis
_Covered = tuple[tuple[int, tuple[int, ...]], ...]  # the axes that a rule names, with positions


class Grid:
    """The axes after the first `fixed` are of `tune`. One variant has up to `size` values."""

    def __init__(
        self, axes: Sequence[Axis], fixed: int, size: int, exclude: Node, problems: Problems
    ) -> None:
        self.axes, self.fixed, self._exclude = axes, fixed, exclude
        self._ranges = [range(len(axis.values)) for axis in axes]
        self._check_size(math.prod(map(len, self._ranges[:fixed])), size)
        indexes = {axis.name: (i, LabelIndex(axis.labels)) for i, axis in enumerate(axes)}
        items = itertools.takewhile(lambda _: not problems.are_many, exclude.items())
        read = (problems.attempt(_read_rule, item, indexes) for item in items)
        rules = list(dict.fromkeys(rule for rule in read if rule))
        # By label, with only the axes that each names.
        self.rules: list[Rule] = [
            {axes[i].name: [axes[i].labels[at] for at in covered] for i, covered in rule}
            for rule in rules
        ]
        self._naming: dict[tuple[int, int | None], list[int]] = defaultdict(list)
        ending: dict[int, list[int]] = defaultdict(list)
        for number, rule in enumerate(rules):
            ending[rule[-1][0]].append(number)
            for index, covered in rule:
                for position in (None, *covered):
                    self._naming[index, position].append(number)
        self._all, self._steps = (1 << len(rules)) - 1, 0
        # For each axis that a rule names: the rules that name no later one.
        named = sorted({index for index, _ in self._naming})
        self._ending = {index: _bits(ending[index]) for index in named}
        self._others = {index: self._all ^ _bits(self._naming[index, None]) for index in named}
        self._covering = functools.lru_cache(_REMEMBERED)(self._find_covering)
        self._first_tail = functools.lru_cache(_REMEMBERED)(self._find_first_tail)

    def _check_size(self, total: int, size: int) -> None:
        if total > MAX_VARIANTS:
            message = f"{total} variants is over the limit of {MAX_VARIANTS}."
        elif total * size > MAX_VALUES:
            message = f"{total} variants of {size} values is over the limit of {MAX_VALUES} values."
        else:
            return
        advice = "Make some dimensions dynamic, or split the manifest."
        raise Invalid(self.axes[self.fixed - 1].values[0].line, "matrix", f"{message} {advice}")

    def firsts(self) -> list[Combination]:
        """Each variant in manifest order, with its first combination of `tune`."""
        found = []
        for variant in itertools.product(*self._ranges[: self.fixed]):
            live = self._undecided(variant)
            if live is not None and (tail := self._first_tail(live)) is not None:
                found.append(variant + tail)
        if not found and self.rules:
            message = "this excludes every variant. Remove a rule."
            raise Invalid(self._exclude.key_line, "exclude", message)
        return found

    def tunings(self, at: Combination) -> Iterator[Combination]:
        """The variant of `at`, with each of its combinations of `tune`."""
        variant = at[: self.fixed]
        tails = itertools.product(*self._ranges[self.fixed :])
        return (variant + tail for tail in tails if self.allows(variant + tail))

    def allows(self, at: Combination) -> bool:
        return self._undecided(at) is not None

    def _undecided(self, start: Combination) -> int | None:
        """The rules that may yet exclude a combination with this start, or None if one does."""
        live = self._all
        for index, ending in self._ending.items():
            if index >= len(start):
                break
            live &= self._covering(index, start[index])
            if live & ending:
                return None
        return live

    def _find_covering(self, index: int, position: int) -> int:
        return self._others[index] | _bits(self._naming.get((index, position), ()))

    def _find_first_tail(self, live: int) -> Combination | None:
        """The first combination of `tune` that escapes the `live` rules, by depth-first search."""
        named = [index for index in self._ending if index >= self.fixed]
        tail = [0] * (len(self.axes) - self.fixed)
        stack, tried = [(0, 0, live)], set()
        while stack:
            depth, position, rules = stack.pop()
            if not rules:
                for index in named[depth:]:
                    tail[index - self.fixed] = 0
                return tuple(tail)
            index = named[depth]
            self._steps += 1 + rules.bit_length() // 1024
            if self._steps > _MAX_STEPS:
                message = "these rules leave too few combinations of `tune` to find. Simplify them."
                raise Invalid(self._exclude.key_line, "exclude", message)
            if position + 1 in self._ranges[index]:
                stack.append((depth, position + 1, rules))
            left = rules & self._covering(index, position)
            if not left & self._ending[index] and (depth, left) not in tried:
                tried.add((depth, left))
                tail[index - self.fixed] = position
                stack.append((depth + 1, 0, left))
        return None


def _bits(numbers: Iterable[int]) -> int:
    data = bytearray()
    for number in numbers:
        data += bytes(max(number // 8 + 1 - len(data), 0))
        data[number // 8] |= 1 << number % 8
    return int.from_bytes(data, "little")


def _read_rule(node: Node, axes: Mapping[str, tuple[int, LabelIndex]]) -> _Covered:
    expected = "a mapping such as {arch: sm_80, dtype: float16}"
    wanted = node.mapping("exclude", expected)
    if not wanted:
        raise node.wrong("exclude", expected)
    covered = []
    for name, item in wanted.items():
        field = f"exclude.{name}"
        if name not in axes:
            raise Invalid(item.key_line, field, f"no axis is named {name!r}. {suggest(name, axes)}")
        index, labels = axes[name]
        whole = item.value is None or labels.find(item.plain()) is not None
        positions = set()
        for one in [item] if whole else item.items() or [item]:
            value = (find_arch(one.text) or one.text) if name == "arch" else one.plain()
            position = labels.find(value)
            if position is None:
                hint = suggest(spell(value), labels.spellings)
                message = f"this matches nothing: {name} has no value {spell(value)!r}. {hint}"
                raise Invalid(one.line, field, message)
            positions.add(position)
        covered.append((index, tuple(sorted(positions))))
    return tuple(sorted(covered))
