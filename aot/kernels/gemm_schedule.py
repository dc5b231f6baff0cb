"""Divide the GEMM's tiles, and their steps along k, among the blocks.

`split` is the number of blocks in a cluster, which work on one tile together.
"""

from typing import NamedTuple

import cutlass
import cutlass.cute as cute
from cutlass import Int32, Uint32

from aot.kernels.gemm_layouts import Place
from aot.kernels.gemm_rules import Tile

BAND = 16  # rows of tiles that are scheduled together, so that they share b in L2
_ALIGN = 8  # A tile starts at a multiple of this, because TMA's boxes start on 16 bytes.


def count(size: Int32, step: Int32) -> Int32:
    """Return ceil(size / step). The usual (size - 1) // step + 1 is wrong for 0 in the DSL."""
    whole = Int32(size) // step
    return whole + Int32(whole * step < size)


def rank(split: int) -> Int32:
    """Return this block's place in its cluster."""
    return cute.arch.block_idx()[0] % split


class Work(NamedTuple):
    """The tile schedule, which assigns the tiles of c to clusters round-robin."""

    down: Int32
    across: Int32
    tiles: Int32  # in the whole batch
    depth: Int32  # steps along k, for each tile
    last_row: Int32  # where the last tile starts
    last_column: Int32

    def turns(self, split: int) -> Int32 | int:
        """How many tiles this block takes. It has room for only one tile's partial sums."""
        if split > 1:
            return 1
        return count(self.tiles - cute.arch.block_idx()[0], cute.arch.grid_dim()[0])

    def steps(self, split: int) -> Int32:
        """How many steps of a tile this block takes. A cluster's blocks take them in rotation."""
        return (self.depth + split - 1 - rank(split)) // split

    def place(self, tile: Tile, split: int, turn: Int32) -> Place:
        """Where this block's tile starts in c."""
        index = cute.arch.block_idx()[0] // split + turn * cute.arch.grid_dim()[0]
        # Unsigned division takes far fewer instructions.
        index, down, across, band = map(Uint32, (index, self.down, self.across, BAND))
        batch = index // (down * across)
        index -= batch * down * across
        top = index // across // band * band
        index -= top * across
        height = cutlass.min(down - top, band)
        column = index // height
        row = top + index - column * height
        return (
            cutlass.min(Int32(row) * tile.m, self.last_row),
            cutlass.min(Int32(column) * tile.n, self.last_column),
            Int32(batch),
        )


def plan(mA: cute.Tensor, mC: cute.Tensor, tile: Tile) -> Work:
    """Cover c with tiles.

    TMA is slower outside a tensor than inside, so a last tile that would cross the edge moves back
    to end near it. The two tiles that then overlap write the same bits there.
    """
    m, n, batches = map(Int32, mC.shape)
    down, across = count(m, tile.m), count(n, tile.n)
    last = (count(cutlass.max(over, 0), _ALIGN) * _ALIGN for over in (m - tile.m, n - tile.n))
    return Work(down, across, down * across * batches, count(mA.shape[1], tile.k), *last)
