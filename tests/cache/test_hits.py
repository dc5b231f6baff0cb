"""What a hit returns behaves as what the compiler returns, however the program asks for it."""

import json
import subprocess

from cache.machines import FILL

from aot.formats import entries

KERNELS = """
    from typing import NamedTuple

    class Pair(NamedTuple):
        x: cute.Tensor
        y: cute.Tensor

    @cute.jit
    def mix(pair: Pair, factor: cutlass.Float32, *, offset: cutlass.Float32 = 0.5):
        for i in range(pair.x.shape[0]):
            pair.y[i] = cute.math.exp2(pair.x[i]) * factor + offset

    @cute.jit
    def halve(x: cute.Tensor, y: cute.Tensor):
        for i in range(x.shape[0]):
            y[i] = (x[i] / 3).to(cutlass.Float16)

    @cute.kernel
    def store(y: cute.Tensor):
        y[0] = 1.0

    @cute.jit
    def on_gpu(*, y: cute.Tensor):
        store(y).launch(grid=[1, 1, 1], block=[1, 1, 1])
"""
EVERY_WAY = """
    from cutlass.cute import compile as imported_before
    from lib.kernels import Pair, halve, mix, on_gpu, store

    seen = []
    x = np.linspace(-3, 3, 64, dtype=np.float32)

    def note(compiled, y):
        seen.append([type(compiled).__name__, y.tobytes().hex()])
        y[:] = 0

    y = np.zeros_like(x)
    pair = Pair(from_dlpack(x), from_dlpack(y))
    with_ffi = cute.compile[cute.EnableTVMFFI](mix, pair, 1.0)
    with_ffi((x, y), 3.0, offset=0.25)
    note(with_ffi, y)
    try:
        with_ffi((x[:3], y), 3.0)
    except ValueError as refusal:
        seen.append(str(refusal))
    with_ffi.export_to_c("ffi.o", function_name="mix")
    cute.runtime.load_module("ffi.o", enable_tvm_ffi=True).mix((x, y), 2.0, 1.0)
    note(with_ffi, y)

    half = np.zeros(64, np.float16)
    args = from_dlpack(x), from_dlpack(half)
    packed = imported_before(halve, *args)
    packed(*args)
    note(packed, half)
    packed.to(None)(*args)
    note(packed, half)
    packed.export_to_c(".", "halve")
    # The cache leaves the arguments' text out of an entry's name.
    header = open("halve.h").read().replace(packed.function_name, "ENTRY")
    seen.append([header, "llvm.func" in str(packed.ir_module)])

    mix(pair, 5.0)
    mix(pair, 5.0)
    note(None, y)

    fake = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (4,))
    crossed = cute.compile(on_gpu, y=fake, options="--enable-tvm-ffi --gpu-arch sm_100a")
    crossed.export_to_c("gpu.o", function_name="on_gpu")
    seen.append([crossed.engine, crossed.has_gpu_module, list(crossed.kernel_info)])
    seen.append([store.__wrapped__._dsl_kernel_name, open("gpu.o", "rb").read().hex()])
    print(json.dumps(seen))
"""


def test_every_way_to_compile_call_and_export_gives_the_jits_bytes(site):
    site.install("kernels", KERNELS)
    plain = site.run(EVERY_WAY, cached=False)
    cold, warm = site.run(EVERY_WAY), site.run(EVERY_WAY, options=("--on-miss", "error"))
    assert (cold.counts, warm.counts) == ((0, 4), (4, 0))
    assert json.loads(plain.printed) == json.loads(cold.printed) == json.loads(warm.printed)
    assert warm.report["seconds_saved"] > 0
    assert warm.errors.splitlines()[-1].startswith("aot.jit: cute: hits 4, compiles 0, saved")

    # No object needs more of the CPU than every x86-64 has.
    for entry in site.entries("code"):
        stored = entries.decode_code(str(entry.relative_to(site.store)), entry.read_bytes())
        (site.root / "stored.o").write_bytes(stored.files["object"])
        listing = subprocess.check_output(["objdump", "-d", site.root / "stored.o"], text=True)
        assert "ret" in listing and "\tv" not in listing


STATEFUL = """
    import abc

    SUBCLASSES = []

    class Base(abc.ABC):
        def __init_subclass__(cls):
            SUBCLASSES.append(cls.__name__)

    class Counter(Base):
        def __init__(self):
            self.traces, self.step = 0, 1

        @cute.jit
        def __call__(self, y: cute.Tensor):
            self.traces += self.step
            self.size = cute.size(y)
            y[0] = cutlass.Float32(self.traces)

    @cute.jit
    def outer(y: cute.Tensor, counter: cutlass.Constexpr):
        y[0] = cutlass.Float32(10 * counter.size)
"""
USES = """
    import copy, weakref
    from lib.stateful import SUBCLASSES, Counter, outer

    def used():
        counter = Counter()
        assert launch(counter) == 1
        return counter

    def inside_a_trace(counter):
        y = np.zeros(4, np.float32)
        outer(from_dlpack(y), counter)
        return float(y[0])

    def changed_first(counter):
        counter.step = 5
        return counter.traces

    seen = [used().size, used().traces, vars(copy.copy(used())), launch(used())]
    seen += [inside_a_trace(used()), changed_first(used()), used().__class__ is Counter]
    print(seen, SUBCLASSES, weakref.ref(used())())
"""


def test_what_a_trace_sets_is_there_after_a_hit(site):
    site.install("stateful", STATEFUL)
    done = site.run(USES)
    assert done.counts == (7, 3)
    assert done.printed == (
        "[4, 1, {'traces': 1, 'step': 1, 'size': 4}, 2.0, 40.0, 1, True] ['Counter'] None"
    )


def test_what_needs_the_compiler_to_run_is_counted_apart(site):
    site.install("kernels", KERNELS)
    program = """
        from lib.kernels import on_gpu
        fake = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (4,))
        print(type(cute.compile.to_precompiled_mlir(on_gpu, y=fake)).__name__)

        # What HardwareInfo does, but for asking the driver.
        import tempfile, cutlass.utils
        probe = object.__new__(cutlass.utils.HardwareInfo)._host_function
        with tempfile.TemporaryDirectory() as folder:
            print(cute.compile(probe, options=f"--dump-dir={folder} --keep-cubin").__cubin__[:4])
    """
    first, second = (site.run(program) for _ in range(2))
    assert first.printed == second.printed == "PreCompiledMlirArtifact\nb'\\x7fELF'"
    assert [run.report["probe_compiles"] for run in (first, second)] == [1, 0]
    assert (second.counts, second.report["bypasses"]) == ((0, 0), 1)


def test_a_hit_has_the_ptx_and_the_cubin_that_the_program_asked_for(site):
    site.install("kernels", KERNELS)
    program = """
        import hashlib, tempfile
        from lib.kernels import on_gpu
        fake = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (4,))
        with tempfile.TemporaryDirectory() as folder:
            options = f"--keep-ptx --keep-cubin --generate-line-info --dump-dir {folder}"
            made = cute.compile(on_gpu, y=fake, options=options)
            print(".loc" in made.__ptx__, hashlib.sha256(made.__cubin__).hexdigest())
            print(sorted(name.rpartition(".")[2] for name in os.listdir(folder)))
    """
    first, second = (site.run(f"\n        import os{program}") for _ in range(2))
    assert first.printed == second.printed
    assert first.printed.startswith("True") and first.printed.endswith("['cubin', 'ptx']")
    assert (first.counts, second.counts) == ((0, 1), (1, 0))


def test_a_patch_to_the_compiler_itself_turns_the_cache_off(site):
    program = """
        from cutlass.base_dsl.compiler import Compiler
        from lib.fill import Fill
        launch(Fill(2))
        real = Compiler.compile
        Compiler.compile = lambda *args, **options: real(*args, **options)
        print(launch(Fill(2)))
    """
    done = site.run(program)
    assert (done.printed, done.counts, done.report["bypasses"]) == ("2.0", (0, 1), 1)
    assert "Compiler.compile is patched" in done.reasons("bypassed")[0]


def test_a_kernels_own_error_is_the_dsls_and_the_next_compile_works(site):
    program = """
        from lib.fill import Fill
        try:
            launch(Fill("text"))
        except Exception as error:
            print(type(error).__module__.split(".")[0])
        print(launch(Fill(2)), sys.getprofile())
    """
    done = site.run(program)
    assert (done.printed, done.warnings) == ("cutlass\n2.0 None", [])


def test_a_miss_can_warn_or_fail_and_names_the_difference(site):
    warned = site.run(FILL, 2, options=("--on-miss", "warn"))
    assert warned.warnings == [
        "aot.jit: compiling lib.fill.Fill: no earlier compile of this kernel is in the cache"
    ]
    failed = site.run(FILL, 3, options=("--on-miss", "error"), succeeds=False)
    message = "lib.fill.Fill is not in the cache: attribute value is 3, and was 2."
    assert f"aot.jit.MissError: {message}" in failed.errors
    assert (failed.counts, failed.reasons()) == ((0, 0), ["attribute value is 3, and was 2"])


def test_verifying_finds_wrong_code_and_replaces_it_for_everyone(site):
    site.run("from lib.fill import Fill\nlaunch(Fill(2)), launch(Fill(3))")
    assert site.run(FILL, 2, AOT_JIT_VERIFY=1).report["mismatches"] == 0
    keys = {path: str(path.relative_to(site.store)) for path in site.entries("code")}
    stored = [entries.decode_code(key, path.read_bytes()) for path, key in keys.items()]
    for (path, key), other in zip(keys.items(), reversed(stored), strict=True):
        path.write_bytes(entries.encode_code(key, "cute", other))

    verified = site.run(FILL, 2, options=("--verify", "1"))
    assert (verified.printed, verified.report["mismatches"]) == ("2.0", 1)
    assert "the stored code of lib.fill.Fill differs" in verified.errors
    after = site.run(FILL, 2)
    assert (after.printed, after.counts) == ("2.0", (1, 0))
