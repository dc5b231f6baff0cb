"""A persistent, warp-specialised GEMM for Hopper's tensor cores.

Each block stays on its multiprocessor and processes one tile after another. A producer warp fills a
ring of stages with TMA, and one warpgroup for each 64 rows of the tile consumes them with wgmma.
With `split_k`, a cluster of blocks computes each tile, and sums it through shared memory.
"""

import cutlass
import cutlass.cute as cute
from cuda.bindings.driver import CUstream
from cutlass import Boolean, Float32, Int32, Int64
from cutlass.cute.nvgpu import cpasync, warpgroup

from aot.kernels import gemm_epilogue as output
from aot.kernels import gemm_layouts as layouts
from aot.kernels import gemm_rules as rules
from aot.kernels.compat import SmemAllocator, multiprocessor_count
from aot.kernels.gemm_layouts import ROWS, WARP, WARPGROUP, batch_last, boxes, by_rows
from aot.kernels.gemm_schedule import Work, plan, rank


class Gemm:
    """Compute `c = epilogue(a @ b + bias)` for matrices or batches, as a manifest's `entry`.

    The bias is a vector of n elements, and may be left out of `args`. Internally the batch comes
    last: a is (m, k, l), b is (n, k, l) and c is (m, n, l). If the tile has under 64 rows, a and b
    change places and c is transposed, so that b fills the 64 rows of a wgmma instruction.

    Args:
        arch: The target architecture, which the build supplies. It must be sm_90a.
        tile: The tile's `m` (16, 32, 64 or 128), `n` (a multiple of 16 up to 256, and 64 or 128 if
            `m` is under 64) and `k` (64, 128 or 256).
        stages: How many tiles of `a` and `b` shared memory holds. It must be at least 2.
        storage: The manifest's shared memory struct, with the fields in the example.
        epilogue: An optional function to apply to the float32 accumulator.
        split_k: How many blocks share each tile's sum over k, from 1 to 8.

    Raises:
        ValueError: At compile time, if a parameter, `storage` or one of `args` is unsupported.

    Example:
        kernel: linear
        entry: aot.kernels.gemm:Gemm
        arch: sm_90a
        params: {tile: {m: 64, n: 64, k: 64}, stages: 4}
        args:
          a: {dtype: bfloat16, shape: [m, k]}
          b: {dtype: bfloat16, shape: [k, n], layout: column}
          bias: {dtype: bfloat16, shape: [n]}
          c: {dtype: bfloat16, shape: [m, n], out: true}
        require: k % 8 == 0
        storage:
          a: {dtype: bfloat16, count: [4, 64, 64], align: 1024}
          b: {dtype: bfloat16, count: [4, 64, 64], align: 1024}
          c: {dtype: uint8, count: [64, 256], align: 1024}
          barriers:
            fields:
              full: {dtype: int64, count: 4}
              empty: {dtype: int64, count: 4}
    """

    def __init__(
        self,
        arch: str,
        tile: dict[str, int],
        stages: int,
        storage: cute.struct,
        epilogue: output.Epilogue | None = None,
        split_k: int = 1,
    ) -> None:
        rules.check_settings(arch, stages, split_k, epilogue)
        self.tile = rules.read_tile(tile)
        self.stages, self.split, self.storage = stages, split_k, storage
        self.epilogue = epilogue or (lambda acc: acc)
        self.oriented = self.tile.oriented()
        self.rows, self.columns, _ = self.oriented
        self.groups = self.rows // ROWS
        # Two wide accumulators need most of the registers of a whole producer warpgroup.
        self.wide = self.groups > 1 and self.columns > 128

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        stream: CUstream,
        bias: cute.Tensor | None = None,
    ) -> None:
        rules.check_tensors(a, b, c)
        rules.check_bias(bias, c)
        rules.check_storage(self.storage, self.tile, self.stages, self.split, c.element_type)
        mA, mB, mC = batch_last(a, -2, -1), batch_last(b, -1, -2), batch_last(c, -2, -1)
        if cutlass.const_expr(self.tile.swapped):
            mA, mB, mC = mB, mA, batch_last(c, -1, -2)
        load, store = cpasync.CopyBulkTensorTileG2SOp(), cpasync.CopyBulkTensorTileS2GOp()
        tmaA = layouts.make_tma(load, mA, (self.rows, self.tile.k), self.stages)
        tmaB = layouts.make_tma(load, mB, (self.columns, self.tile.k), self.stages)
        # c is written in pieces of up to 8 KB, and each warpgroup has two buffers for them.
        piece = ROWS, layouts.piece_width(self.columns, c.element_type)
        regular, described = layouts.describable(mC)
        tmaC = layouts.make_tma(store, described, piece, 2 * self.groups)

        work = plan(mA, mC, self.oriented)
        if cutlass.const_expr(self.split > 1):
            blocks, cluster = work.tiles * self.split, (self.split, 1, 1)
        else:
            blocks, cluster = cutlass.min(work.tiles, multiprocessor_count()), None
        mma = layouts.make_mma(a.element_type, self.columns, by_rows(mA), by_rows(mB))
        self.kernel(tmaA, tmaB, tmaC, mC, bias, regular, mma, work).launch(
            grid=(blocks, 1, 1),
            block=(self.groups * WARPGROUP + (WARPGROUP if self.wide else WARP), 1, 1),
            cluster=cluster,
            min_blocks_per_mp=1,
            # A block may start while the stream's previous kernel still runs. Each thread must
            # therefore call griddepcontrol_wait before it touches a tensor.
            use_pdl=True,
            stream=stream,
        )

    @cute.kernel
    def kernel(
        self,
        tmaA: cpasync.TmaInfo,
        tmaB: cpasync.TmaInfo,
        tmaC: cpasync.TmaInfo,
        mC: cute.Tensor,
        bias: cute.Tensor | None,
        regular: Boolean,
        mma: cute.TiledMma,
        work: Work,
    ) -> None:
        shared = SmemAllocator().allocate(self.storage)
        first, second = (shared.a, shared.b)[:: -1 if self.tile.swapped else 1]
        sA, sB = layouts.view(first, tmaA), layouts.view(second, tmaB)
        sC = layouts.view(shared.c, tmaC)
        # A stage is full once its bytes have landed, and empty once each warp has read its share.
        full = cute.recast_ptr(shared.barriers.full.data_ptr(), dtype=Int64)
        empty = cute.recast_ptr(shared.barriers.empty.data_ptr(), dtype=Int64)
        sums, arrived = shared.c.data_ptr(), None
        if cutlass.const_expr(self.split > 1):
            arrived = cute.recast_ptr(shared.barriers.sums.data_ptr(), dtype=Int64)
        thread = cute.arch.thread_idx()[0]
        if cute.arch.make_warp_uniform(thread // WARP) == 1:
            cpasync.prefetch_descriptor(tmaA.atom)
            cpasync.prefetch_descriptor(tmaB.atom)
            cpasync.prefetch_descriptor(tmaC.atom)
        if thread == 0:
            for stage in cutlass.range_constexpr(self.stages):
                cute.arch.mbarrier_init(full + stage, 1)
                cute.arch.mbarrier_init(empty + stage, self.groups * WARPGROUP // WARP)
            if cutlass.const_expr(self.split > 1):
                cute.arch.mbarrier_init(arrived, 1)
                size = rules.partial_bytes(self.tile, self.split)
                cute.arch.mbarrier_arrive_and_expect_tx(arrived, size)
        cute.arch.mbarrier_init_fence()
        cute.arch.barrier()
        if cutlass.const_expr(self.split > 1):
            cute.arch.cluster_arrive_relaxed()
            cute.arch.cluster_wait()

        # Three warpgroups start with 168 registers a thread. The producer releases most of them.
        group = cute.arch.make_warp_uniform(thread // WARPGROUP)
        if group == self.groups:
            if cutlass.const_expr(self.wide):
                cute.arch.setmaxregister_decrease(40)
            if cute.arch.make_warp_uniform(thread % WARPGROUP // WARP) == 0:
                self.load(tmaA, tmaB, sA, sB, full, empty, work)
        else:
            if cutlass.const_expr(self.wide):
                cute.arch.setmaxregister_increase(232)
            target = output.Target(sC, tmaC, mC, regular, bias, sums, arrived)
            self.multiply(mma, sA, sB, full, empty, work, target, group)

    def advance(self, stage: Int32, phase: Int32) -> tuple[Int32, Int32]:
        wraps = Int32(stage == self.stages - 1)
        return stage + 1 - wraps * self.stages, phase ^ wraps

    @cute.jit
    def load(
        self,
        tmaA: cpasync.TmaInfo,
        tmaB: cpasync.TmaInfo,
        sA: cute.Tensor,
        sB: cute.Tensor,
        full: cute.Pointer,
        empty: cute.Pointer,
        work: Work,
    ) -> None:
        """Run the producer, which fills the stages. TMA reads zeros outside a and b."""
        size = (self.tile.m + self.tile.n) * self.tile.k * sA.element_type.width // 8
        # A new barrier counts as having completed phase 1, so the first round does not wait.
        stage, phase = Int32(0), Int32(1)
        for turn in range(work.turns(self.split)):
            row, column, batch = work.place(self.oriented, self.split, turn)
            tAsA, tAgA = boxes(tmaA, sA, (row, 0, batch))
            tBsB, tBgB = boxes(tmaB, sB, (column, 0, batch))
            cute.arch.griddepcontrol_wait()
            for step in cutlass.range(rank(self.split), work.depth, self.split, unroll=1):
                cute.arch.mbarrier_wait(empty + stage, phase)
                with cute.arch.elect_one():
                    cute.arch.mbarrier_arrive_and_expect_tx(full + stage, size)
                cute.copy(tmaA.atom, tAgA[None, step], tAsA[None, stage], tma_bar_ptr=full + stage)
                cute.copy(tmaB.atom, tBgB[None, step], tBsB[None, stage], tma_bar_ptr=full + stage)
                stage, phase = self.advance(stage, phase)
        # The next kernel may start now. Some tiles are over 10% slower if it starts with this one.
        cute.arch.griddepcontrol_launch_dependents()

    @cute.jit
    def multiply(
        self,
        mma: cute.TiledMma,
        sA: cute.Tensor,
        sB: cute.Tensor,
        full: cute.Pointer,
        empty: cute.Pointer,
        work: Work,
        target: cutlass.Constexpr[output.Target],
        group: Int32,
    ) -> None:
        """Compute this warpgroup's rows of each tile."""
        whole, swapped = mma.get_slice(0), self.tile.swapped
        sRows = cute.local_tile(sA, (ROWS, self.tile.k), (group, 0, None))
        tCrA = mma.make_fragment_A(whole.partition_A(sRows))
        tCrB = mma.make_fragment_B(whole.partition_B(sB))
        acc = cute.make_rmem_tensor(mma.partition_shape_C((ROWS, self.columns)), Float32)
        acc.fill(0.0)  # the sum of no steps
        stage, phase, steps = Int32(0), Int32(0), work.steps(self.split)
        cute.arch.griddepcontrol_wait()
        for turn in range(work.turns(self.split)):
            previous = stage
            if steps > 0:
                cute.arch.mbarrier_wait(full + stage, phase)
                _start_products(mma, acc, tCrA, tCrB, stage, accumulate=False)
                stage, phase = self.advance(stage, phase)
            # The first step's products hide these divisions, and the other steps hide the loads.
            row, column, batch = work.place(self.oriented, self.split, turn)
            place = row + group * ROWS, column, batch
            bias = output.load_bias(target.bias, place, self.columns, swapped)
            for _ in cutlass.range(1, steps, unroll=1):
                cute.arch.mbarrier_wait(full + stage, phase)
                _start_products(mma, acc, tCrA, tCrB, stage, accumulate=True)
                # This step's products stay in flight, so the tensor cores stay busy.
                warpgroup.wait_group(1)
                _release(empty + previous, True)
                previous = stage
                stage, phase = self.advance(stage, phase)
            warpgroup.wait_group(0)
            _release(empty + previous, steps > 0)
            # In a cluster, the block whose rank is a warpgroup's number finishes those rows.
            if cutlass.const_expr(self.split == 1):
                output.store(acc, bias, swapped, self.epilogue, target, place, group)
            elif rank(self.split) == group:
                output.add_sums(acc, target, self.split)
                output.store(acc, bias, swapped, self.epilogue, target, place, group)
            else:
                output.send_sums(acc, target, self.split, owner=group)
        # Shared memory must outlive TMA's reads of it.
        cute.arch.cp_async_bulk_wait_group(0, read=True)


def _start_products(
    mma: cute.TiledMma,
    acc: cute.Tensor,
    tCrA: cute.Tensor,
    tCrB: cute.Tensor,
    stage: Int32,
    accumulate: bool,
) -> None:
    """Start one stage's wgmma instructions, which add to the accumulator or replace it."""
    warpgroup.fence()
    atom = cute.make_mma_atom(mma.op)
    for part in range(cute.size(tCrA, mode=[2])):
        atom.set(warpgroup.Field.ACCUMULATE, accumulate or part > 0)
        cute.gemm(atom, acc, tCrA[None, None, part, stage], tCrB[None, None, part, stage], acc)
    warpgroup.commit_group()


@cute.jit
def _release(barrier: cute.Pointer, used: Boolean) -> None:
    if used & (cute.arch.lane_idx() == 0):
        cute.arch.mbarrier_arrive(barrier)
