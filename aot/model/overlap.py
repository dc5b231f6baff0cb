"""Decide whether tensors share memory, with the same algorithm as `overlap.h`."""

from collections import Counter
from typing import Protocol

from aot.model.dtypes import DTYPES

_MAX_SEARCH_STEPS = 1 << 18


class Placed(Protocol):
    """A tensor's place in memory."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def address(self) -> int: ...


def _moves(tensor: Placed) -> list[tuple[int, int]]:
    """Each dimension's step in bytes, and how many it can take."""
    size, pairs = DTYPES[tensor.dtype].size, zip(tensor.strides, tensor.shape, strict=True)
    return [(abs(stride) * size, extent - 1) for stride, extent in pairs if extent > 1]


def _span(tensor: Placed) -> tuple[int, int]:
    """The addresses of its first and last byte."""
    size, pairs = DTYPES[tensor.dtype].size, zip(tensor.strides, tensor.shape, strict=True)
    first = tensor.address + size * sum(min(0, stride * (extent - 1)) for stride, extent in pairs)
    return first, first + size - 1 + sum(step * count for step, count in _moves(tensor))


def overlaps_itself(tensor: Placed) -> bool:
    covered = DTYPES[tensor.dtype].size
    for step, count in sorted(_moves(tensor)):
        if step < covered:
            return True
        covered += step * count
    return False


def share_a_byte(a: Placed, b: Placed) -> bool:
    """Whether two tensors have a byte in common. It is also true if the search takes too long."""
    counts = Counter({1: DTYPES[a.dtype].size + DTYPES[b.dtype].size - 2})
    for step, count in _moves(a) + _moves(b):
        counts[step] += count
    steps = 0

    def can_reach(moves: list[tuple[int, int]], distance: int) -> bool:
        nonlocal steps
        if not moves or not moves[0][0]:
            return distance == 0
        (step, count), *shorter = moves
        least = max(0, -((sum(s * n for s, n in shorter) - distance) // step))
        for taken in range(least, min(count, distance // step) + 1):
            steps += 1
            if steps > _MAX_SEARCH_STEPS or can_reach(shorter, distance - taken * step):
                return True
        return False

    return can_reach(sorted(counts.items(), reverse=True), _span(b)[1] - _span(a)[0])
