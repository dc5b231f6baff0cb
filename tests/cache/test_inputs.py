"""Each kind of input that a trace can read: unchanged it hits, and changed it misses.

Every case's kernel writes V, which reaches it in another way. All run in three processes:
with V = 2, with V = 2 again on an empty disk, and with V = 3.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from cache.machines import FILL, Site


@dataclass(frozen=True)
class Case:
    value: str  # what the kernel writes
    source: str = ""  # the rest of its module, in which $V is replaced
    setup: str = ""  # what the program does first, with the module as `m`
    argument: str = "None"
    attribute: str = "None"
    missed: str = ""  # a part of the reason for the miss


CASES = {
    "argument": Case("a", argument="V", missed="argument a is 3, and was 2"),
    "attribute": Case("self.k", attribute="V", missed="attribute k is 3, and was 2"),
    "nested_attribute": Case("self.k['x'][0]", attribute="{'x': [V]}", missed="attribute k"),
    "slots": Case(
        "a.x",
        "class Slotted:\n    __slots__ = ('x',)",
        "o = m.Slotted(); o.x = V",
        argument="o",
        missed="argument a is Slotted(x=3), and was Slotted(x=2)",
    ),
    "dataclass": Case(
        "a.x",
        "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass Config:\n    x: int",
        argument="m.Config(V)",
        missed="argument a",
    ),
    "enum": Case(
        "a.value",
        "import enum\nclass Mode(enum.Enum):\n    A = 2\n    B = 3",
        argument="m.Mode(V)",
        missed="argument a",
    ),
    "enum_members_attribute": Case(
        "a.limit",
        "import enum\nclass Format(enum.Enum):\n    A = 1",
        "m.Format.A.limit = V",
        argument="m.Format.A",
    ),
    "name_from_the_source": Case(
        "2 if a == 'relu' else 3 if a == 'gelu' else 0",
        argument="'relu' if V == 2 else 'gelu'",
        missed="argument a is 'gelu', and was 'relu'",
    ),
    "type_of_number": Case("2 + isinstance(a, bool)", argument="1 if V == 2 else True"),
    "identity": Case("2 + (a is DEFAULT)", "DEFAULT = []", argument="[] if V == 2 else m.DEFAULT"),
    "set_of_text": Case("len(a)", argument="{'x', 'y'} | {'xz'[V - 2]}", missed="argument a"),
    "source": Case("$V", missed="source file lib/source.py differs"),
    "helper_source": Case(
        "helper.number()", "from lib import helper", missed="source file lib/helper.py differs"
    ),
    "import_in_function": Case(
        "number()",
        "def number():\n    from lib.late import NUMBER\n    return NUMBER",
        missed="the traced IR differs",
    ),
    "name_that_was_absent": Case(
        "number()",
        "def number():\n    try:\n        from lib.shared import NEW\n"
        "    except ImportError:\n        NEW = 2\n    return NEW",
        "import lib.shared\nif V == 3: lib.shared.NEW = 3",
    ),
    "global": Case("G", "G = 0", "m.G = V", missed="global lib.global.G is 3, and was 2"),
    "global_table": Case("T['x']", "T = {}", "m.T['x'] = V", missed="global lib.global_table.T"),
    "other_modules_global": Case(
        "lib.shared.G", "import lib.shared", "m.lib.shared.G = V", missed="lib.shared.G is 3"
    ),
    "shadowed_builtin": Case(
        "abs(-2)", "def three(x):\n    return 3", "if V == 3: m.abs = m.three"
    ),
    "class_attribute": Case("self.C", setup="m.Kernel.C = V", missed="attribute C is 3, and was 2"),
    "replaced_method": Case(
        "self.number()",
        "def two(self):\n    return 2\ndef three(self):\n    return 3",
        "m.Kernel.number = m.two if V == 2 else m.three",
    ),
    "closure": Case(
        "a()",
        "def make(x):\n    return lambda: x",
        argument="m.make(V)",
        missed="closure x is 3, and was 2",
    ),
    "default": Case("f()", "def f(x=0):\n    return x", "m.f.__defaults__ = (V,)"),
    "partial": Case("a()", setup="import functools", argument="functools.partial(abs, V)"),
    "function_attribute": Case("f.table[0]", "def f():\n    pass", "m.f.table = [V]"),
    "computed_attribute": Case("getattr(self, 'K'.lower())", attribute="V"),
    "environment": Case(
        "int(os.environ['NUMBER'])",
        "import os",
        "os.environ['NUMBER'] = str(V)",
    ),
    "unset_variable": Case(
        "int(os.getenv('OTHER', 2))", "import os", "if V == 3: os.environ['OTHER'] = '3'"
    ),
    "private_name_in_the_dsl": Case("cute._number", setup="cute._number = V"),
    "memoised_and_not_called": Case(
        "number() if a is None else a",
        "import functools\n@functools.cache\ndef number():\n    return 0",
        argument="V",
    ),
    # From here on, the program's own code runs at any allocation, as a server's monitor may.
    "garbage_collector_callback": Case(
        "a",
        setup="import gc; gc.callbacks.append(lambda *_: os.getenv('HOME')); gc.set_threshold(50)",
        argument="V",
    ),
    "warm_memoised": Case(
        "number()",
        "import functools\n@functools.cache\ndef number():\n    return G",
        "m.G = V; m.number(); m.G = 0",
    ),
    "file": Case(
        "number()",
        "def number():\n    with open('number') as file:\n        return int(file.read())",
        "open('number', 'w').write(str(V))",
    ),
    "path": Case(
        "int(a.read_text())",
        setup="import pathlib; p = pathlib.Path('path'); p.write_text(str(V))",
        argument="p",
    ),
    "computed_global": Case(
        "getattr(shared, 'h'.upper())",
        "from lib import shared",
        "m.shared.H = V",
    ),
    "globals_call": Case("globals()['G']", setup="m.G = V"),
    "functions_globals": Case("f.__globals__['G']", "def f():\n    pass", "m.G = V"),
    "whole_environment": Case(
        "int(dict(os.environ)['ALL'])",
        "import os",
        "os.environ['ALL'] = str(V)",
    ),
    "random": Case("2 + (random.random() < 0.5)", "import random", "m.random.seed(V)"),
    "array": Case("int(self.k[0])", attribute="np.array([V])"),
    "tensor_kept_by_the_kernel": Case(
        "self.k.shape[0]",
        attribute="from_dlpack(np.zeros(V)).mark_layout_dynamic()",
    ),
    "changed_global": Case(
        "count()",
        "def count():\n    global N\n    N += 1\n    return N",
        "m.N = V - 1",
    ),
    "changed_argument": Case("a.pop()", argument="[V]"),
    "failed_import": Case(
        "number()",
        "def number():\n    try:\n        from lib.optional3 import NUMBER\n"
        "    except ImportError:\n        NUMBER = 2\n    return NUMBER",
    ),
    "users_callable": Case(
        "a()",
        argument="lambda: V",
        missed="global __main__.V is 3",
    ),
}

KERNEL = """
class Kernel:
    def __init__(self, k):
        self.k = k

    @cute.jit
    def __call__(self, y: cute.Tensor, a: cutlass.Constexpr):
        y[0] = cutlass.Float32({value})
        y[1] = {place}.0  # so that no two cases have the same IR
"""
STEP = """
m = importlib.import_module("lib.{name}")
{setup}
before = aot.jit.stats()
value = launch(m.Kernel({attribute}), {argument})
after = aot.jit.stats()
kinds = [k for k in ("hits", "compiles") if after[k] > before[k]]
notes = [one["reason"] for one in after["misses"][len(before["misses"]) :]]
results["{name}"] = [value, *kinds, *notes]
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("inputs"))
    steps = "".join(STEP.format(name=name, **vars(case)) for name, case in CASES.items())
    program = f"import importlib, aot.jit\nV, results = int(sys.argv[1]), {{}}{steps}"

    def run(number, seed):
        site.install("helper", f"def number():\n    return {number}")
        site.install("late", f"NUMBER = {number}")
        site.install(f"optional{number}", f"NUMBER = {number}")
        site.install("shared", "")
        for place, (name, case) in enumerate(CASES.items()):
            source = case.source + KERNEL.format(value=case.value, place=place)
            site.install(name, source.replace("$V", str(number)))
        done = site.run(f"{program}print(json.dumps(results))", number, PYTHONHASHSEED=seed)
        assert done.warnings == []
        return json.loads(done.printed)

    return run(2, seed=1), run(2, seed=2), run(3, seed=3)


@pytest.mark.parametrize("name", CASES)
def test_an_unchanged_input_hits_and_a_changed_one_misses(runs, name):
    case, (first, second, changed) = CASES[name], (run[name] for run in runs)
    assert first == [2.0, "compiles", "no earlier compile of this kernel is in the cache"]
    assert second == [2.0, "hits"]
    assert changed[:2] == [3.0, "compiles"]
    assert changed[2] and case.missed in changed[2]


PATCHED = """
    from lib import patches
    from lib.measure import measure
    exec(sys.argv[1])
    print(launch(measure))
"""


def test_a_patch_to_the_dsl_misses(site):
    site.install(
        "measure",
        """
        @cute.jit
        def measure(y: cute.Tensor):
            y[0] = cutlass.Float32(cute.size(y) + cute.arch.WARP_SIZE)
        """,
    )
    site.install(
        "patches",
        """
        from cutlass.cute.tensor import _Tensor

        def add_on_store(amount):
            store = _Tensor.__setitem__
            _Tensor.__setitem__ = lambda self, at, value: store(self, at, value + amount)
        """,
    )
    for patch, printed, counts in [
        ("", "36.0", (0, 1)),
        ("patches.add_on_store(1)", "37.0", (0, 1)),
        ("patches.add_on_store(1)", "37.0", (1, 0)),
        ("patches.add_on_store(2)", "38.0", (0, 1)),
        ("cute.size = cute.rank", "33.0", (0, 1)),
        ("cute.size.func = lambda *a, **k: 7", "39.0", (0, 1)),
        ("cute.arch.WARP_SIZE = 64", "68.0", (0, 1)),
        # A server that watches compiles, as vLLM does, loses nothing.
        ("real = cute.compile; cute.compile = lambda *a, **k: real(*a, **k)", "36.0", (1, 0)),
    ]:
        done = site.run(PATCHED, patch)
        assert (done.printed, done.counts) == (printed, counts), patch


def test_what_the_ir_does_not_show_is_in_the_key(site):
    site.install(
        "pair",
        """
        @cute.jit
        def pair(x: cute.Tensor, y: cute.Tensor):
            y[0] = x[0]

        @cute.kernel
        def nothing():
            pass

        @cute.jit
        def on_gpu():
            nothing().launch(grid=[1, 1, 1], block=[1, 1, 1])
        """,
    )
    program = """
        from cutlass._mlir import ir
        from cutlass._mlir._mlir_libs._cutlass_ir import _aot_support
        from lib.fill import Fill
        from lib.pair import on_gpu, pair

        def fake(size):
            memory = cutlass.AddressSpace.generic
            return cute.runtime.make_fake_compact_tensor(cutlass.Float32, (size,), memspace=memory)

        n = cute.sym_int()
        for other in (cute.sym_int(), n):
            compiled = cute.compile(pair, fake(n), fake(other), options="--enable-tvm-ffi")
            try:
                print(compiled(np.ones(2, np.float32), np.ones(3, np.float32)) or "ran")
            except ValueError:
                print("refused")
        launch(Fill(1))
        launch(Fill(1), options="--opt-level 1")
        launch(Fill(1), ffi=False)
        for arch in ("sm_80", "sm_100a"):
            cute.compile(on_gpu, options=f"--gpu-arch {arch}")
        for text in ("one", "two"):
            with ir.Context():
                module = ir.Module.parse(f"llvm.func @{text}() {{ llvm.return }}")
                bitcode = _aot_support.export_module_to_bytes(module, format="bc")
            open("library.bc", "wb").write(bitcode)
            launch(Fill(1), options="--link-libraries library.bc")
    """
    first, second = site.run(program), site.run(program)
    assert first.printed == second.printed == "ran\nrefused"
    assert (first.counts, second.counts) == ((0, 9), (9, 0))
    _, shared, _, level, ffi, _, arch, _, linked = first.reasons()
    assert shared == "the TVM-FFI signature differs"
    assert level == "option OptLevel is 1, and was 3"
    assert ffi == "option EnableTVMFFI is False, and was True"
    assert arch == "option GPUArch is 'sm_100a', and was 'sm_80'"
    assert linked == "linked file 1 differs"


def test_other_compiler_bytes_of_the_same_version_miss(site):
    import tvm_ffi

    shutil.copytree(Path(tvm_ffi.__file__).parent, site.packages / "tvm_ffi")
    assert site.run(FILL, 2).counts == (0, 1)
    with (site.packages / "tvm_ffi" / "__init__.py").open("a") as file:
        file.write("# rebuilt\n")
    assert site.run(FILL, 2).reasons() == ["the toolchain's tvm-ffi differs"]


def test_a_script_is_told_what_changed(site):
    program = """
        import helper

        @cute.jit
        def own(y: cute.Tensor, scale: cutlass.Float32):
            y[0] = scale * helper.number()

        y = np.zeros(1, np.float32)
        scale = float(sys.argv[1])
        cute.compile(own, from_dlpack(y), scale)(from_dlpack(y), scale)
        print(y[0])
    """
    (site.root / "helper.py").write_text("def number():\n    return 2")
    assert site.run(program, 1).printed == "2.0"
    # The run-time scalar is in the entry's name, and not in its code.
    again = site.run(program, 5)
    assert (again.printed, again.counts) == ("10.0", (1, 0))
    (site.root / "helper.py").write_text("def number():\n    return 3")
    edited = site.run(program, 5)
    assert (edited.printed, edited.reasons()) == ("15.0", ["source file helper.py differs"])


def test_a_file_that_changes_under_a_running_process_does_not_get_the_old_code(site):
    source = "def number():\n    return {}\n@cute.jit\ndef k(y):\n    y[0] = 1.0 * number()"
    site.install("live", source.format(2))
    program = """
        from lib import live
        text = open(live.__file__).read()
        if sys.argv[1] == "upgrade":
            open(live.__file__, "w").write(text.replace("return 2", "return 3"))
        print(launch(live.k))
    """
    assert site.run(program, "upgrade").printed == "2.0"
    assert site.run(program, "run").printed == "3.0"


def test_a_compile_at_a_debuggers_prompt_does_not_outlive_its_source(site):
    source = "@cute.jit\ndef k(y):\n    y[0] = {}.0"
    site.install("live", source.format(2))
    program = """
        import io, pdb
        from lib import live
        commands = io.StringIO("print(launch(live.k))\\ncontinue\\n")
        pdb.Pdb(stdin=commands, stdout=io.StringIO(), nosigint=True).set_trace()
        pass
    """
    site.run(program)
    site.install("live", source.format(3))
    after = site.run("from lib import live\nprint(launch(live.k))")
    assert (after.printed, len(site.entries("code"))) == ("3.0", 2)
