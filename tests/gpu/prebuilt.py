"""Build the releases that the GPU tests launch: python tests/gpu/prebuilt.py STORE [TAG...]

Copy STORE to a machine that has no compiler, and name it there in AOT_TEST_STORE.
"""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import aot

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent.parent / "manifests"
LIBRARIES = HERE.parent.parent / "examples" / "libraries"

# Each folder in manifests/ here is a release, tagged with the folder's name.
RELEASES = {
    "examples": {"paths": EXAMPLES},
    "blackwell-only": {"paths": EXAMPLES / "rmsnorm.yaml", "arch": "sm_100a"},
    **{folder.name: {"paths": folder} for folder in sorted(HERE.glob("manifests/*/"))},
}
# What `aot tune --prepare` builds.
CANDIDATES = {"rmsnorm-candidates": EXAMPLES / "rmsnorm.yaml"}
# These need QuACK and FlashAttention, so another environment builds them.
LIBRARY_RELEASES = {
    "libraries": [LIBRARIES],
    "decoder": [
        EXAMPLES / "rmsnorm.yaml",
        LIBRARIES / "flash_attention.yaml",
        EXAMPLES / "swiglu.yaml",
    ],
}


def library_python():
    """A Python that has the packages of examples/libraries, and the DSL that they need."""
    lines = (LIBRARIES / "requirements.txt").read_text().splitlines()
    peer_python = runpy.run_path(str(HERE.parent / "peer_env.py"))["peer_python"]
    base = runpy.run_path(str(HERE.parent / "versions/matrix.py"))["newest_python"]()
    return peer_python(*(line for line in lines if line[0] != "#"), dependencies=False, base=base)


def build(store, tag):
    """Returns the release's digest."""
    if tag in RELEASES:
        options = {"drop": True, "progress": True, **RELEASES[tag]}
        return aot.build.build(store=store, tag=tag, **options).release
    if tag in CANDIDATES:
        command = [sys.executable, "-m", "aot", "tune", CANDIDATES[tag], "--prepare"]
    else:
        subprocess.run([sys.executable, LIBRARIES / "fetch_cutlass.py"], check=True)
        command = [library_python(), "-m", "aot", "build", "--drop", *LIBRARY_RELEASES[tag]]
    command += ["--arch", "sm_90a", "--store", store, "--tag", tag, "--json"]
    return json.loads(subprocess.check_output(command))["release"]


if __name__ == "__main__":
    for name in sys.argv[2:] or [*RELEASES, *CANDIDATES, *LIBRARY_RELEASES]:
        print(name, build(sys.argv[1], name))
