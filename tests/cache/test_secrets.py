"""No text of a program's values reaches a store, a record, a release or a log."""

import subprocess

import aot.build
from aot.formats import upgrade
from aot.formats.record import unpack_unit
from aot.store import record_files

LIBRARY = """
    import dataclasses, os

    TOKEN = os.environ["TOKEN"]
    SETTINGS = {"token": TOKEN, TOKEN: 1, "tile": int(os.environ["TILE"])}

    @dataclasses.dataclass
    class Fill:
        url: str

        @cute.kernel
        def store(self, y: cute.Tensor, settings: cutlass.Constexpr):
            y[0] = cutlass.Float32(settings["tile"])

        @cute.jit
        def __call__(self, y: cute.Tensor, seed, settings: cutlass.Constexpr):
            self.store(y, settings).launch(grid=(1, 1, SETTINGS["tile"]), block=(seed, 1, 1))
"""
PROGRAM = """
    from lib.secret import SETTINGS, Fill

    y = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (4,))
    for options in ("", "--enable-tvm-ffi"):
        cute.compile(Fill(os.environ["TOKEN"]), y, 918273645, SETTINGS, options=options)
"""


def test_a_token_a_variable_and_a_run_time_scalar_are_kept_nowhere(site):
    site.install("secret", LIBRARY)
    record, mirror = site.root / "a.record", {"CUTE_MIRROR": "https://u:DUMMYpass@example.invalid"}
    site.run(PROGRAM, options=("--record", record), TOKEN="DUMMYofALICE", TILE=64, **mirror)
    other = site.run(PROGRAM, options=("--on-miss", "warn"), TOKEN="DUMMYofBOB", TILE=128)
    assert "argument settings is dict(tile=128), and was dict(tile=64)" in other.reasons()[0]

    aot.build.build(record, store=site.store)
    units = [unpack_unit(one.unit) for one in record_files.read(record).compiles]
    (site.root / "units").write_bytes(b"".join(data for one in units for data in one.values()))
    (site.root / "log").write_text(other.errors)
    search = ["grep", "-rlaE", "DUMMY|918273645", "--exclude=program.py", site.root]
    assert len(units) == 2 and subprocess.run(search, capture_output=True).stdout == b""


def test_what_an_earlier_version_kept_of_them_is_neither_shown_nor_copied():
    inputs = {
        "global lib.SETTINGS": "dict('token', 'DUMMY')",
        "setting CUTE_MIRROR": "'DUMMY'",
        "argument seed": "918273645",
        "attribute tile": "64",
        "the traced IR": "#1",
    }
    header, _ = upgrade.entry({"compiles": [{"traced_key": "0", "inputs": inputs}]}, b"")
    assert header["compiles"][0]["inputs"] == {"attribute tile": "64", "ir": "#1"}
