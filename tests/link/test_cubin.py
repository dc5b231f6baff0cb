"""A cubin's figures, against what the DSL's own ptxas printed while it made that cubin."""

import random
import re
from pathlib import Path

import pytest
from projects import python
from versions.matrix import newest_python

from aot.formats.checksummed import encode
from aot.link.cubin import Resources, resources

ARCHS = ("sm_80", "sm_90a", "sm_100a")
COMPILE = """
    import os, sys
    from pathlib import Path
    sys.path.insert(0, sys.argv[1])
    from hungry_kernels import launch
    from aot.compilers.cute.variants.export import export
    from aot.model.spec import Signature, Tensor

    signature = Signature((Tensor("x", "float32", ("n",), (0,), 16, True),))
    for arch in sys.argv[2:]:
        os.dup2(os.open(f"{arch}.log", os.O_WRONLY | os.O_CREAT), 2)
        body = (lambda x, stream: None) if arch == "host" else launch
        export(body, signature, arch, "v0", Path(f"{arch}.o"))
"""
REPORT = re.compile(
    r"Function properties for (?P<name>\S+) ptxas \S+ (?P<stack>\d+) bytes stack frame, "
    r"(?P<spill_stores>\d+) bytes spill stores, (?P<spill_loads>\d+) bytes spill loads "
    r"ptxas info : Used (?P<registers>\d+) registers, used \d+ barriers"
    r"(?:, (?P<static_shared>\d+) bytes smem)?"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    here = Path(__file__).resolve().parent
    # DSL 4.6.2 cannot print the report of ptxas.
    settings = {"executable": newest_python(), "CUTE_DSL_COMPILER_OPT": "remarks{ptx}"}
    python(COMPILE, here, *ARCHS, "host", cwd=folder, **settings)
    return folder


def reported(log):
    for match in REPORT.finditer(" ".join(log.split())):
        figures = match.groupdict("0")
        yield Resources(figures.pop("name"), **{key: int(text) for key, text in figures.items()})


@pytest.mark.parametrize("arch", ARCHS)
def test_every_figure_is_that_of_ptxas(folder, arch):
    found = resources((folder / f"{arch}.o").read_bytes())
    assert len(found) == 4
    assert set(found) == set(reported((folder / f"{arch}.log").read_text()))


@pytest.mark.parametrize("arch", ARCHS)
def test_spills_differ_from_arrays_and_static_memory_from_dynamic(folder, arch):
    found = {k.name.split("_")[2]: k for k in resources((folder / f"{arch}.o").read_bytes())}
    assert found["crowded"].registers == 32
    assert found["crowded"].spill_stores > 0 and found["crowded"].spill_loads > 0
    assert found["indexed"].stack >= 64 * 4 and found["indexed"].spill_stores == 0
    assert found["static"].static_shared >= 300 * 4
    assert found["dynamic"].static_shared == 0


def test_an_object_may_have_the_stores_checksum_and_header(folder):
    plain = (folder / "sm_90a.o").read_bytes()
    assert resources(encode("cache/objects/a/b", {}, plain)) == resources(plain) != []


def test_a_host_object_has_no_kernels(folder):
    assert resources((folder / "host.o").read_bytes()) == []


def test_a_cut_object_gives_all_or_nothing(folder):
    whole = (folder / "sm_90a.o").read_bytes()
    outcomes = {tuple(resources(whole[:size])) for size in range(0, len(whole), 13)}
    assert outcomes == {(), tuple(resources(whole))}


def test_damage_never_raises(folder):
    whole, rng = (folder / "sm_100a.o").read_bytes(), random.Random(0)
    header = whole.index(b"\x7fELF", 1)
    counts = set()
    for _ in range(2000):
        damaged = bytearray(whole)
        damaged[header + rng.randrange(64)] = rng.choice((0, 255))
        for _ in range(rng.choice((0, 10, 300))):
            damaged[rng.randrange(len(whole))] = rng.choice((0, 255, rng.randrange(256)))
        counts.add(len(resources(bytes(damaged))))
    assert {0, 4} <= counts
