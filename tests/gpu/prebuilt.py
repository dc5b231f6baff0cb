"""Build the releases that the GPU tests launch: python tests/gpu/prebuilt.py STORE [TAG...]

Copy STORE to a machine that has no compiler, and name it there in AOT_TEST_STORE.
"""

import sys
from pathlib import Path

import aot

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent.parent / "manifests"

# Each folder in manifests/ here is a release, tagged with the folder's name.
RELEASES = {
    "examples": {"paths": EXAMPLES},
    "blackwell-only": {"paths": EXAMPLES / "rmsnorm.yaml", "arch": "sm_100a"},
    **{folder.name: {"paths": folder} for folder in sorted(HERE.glob("manifests/*/"))},
}


def build(store, tag):
    return aot.build.build(store=store, tag=tag, progress=True, **RELEASES[tag])


if __name__ == "__main__":
    for name in sys.argv[2:] or RELEASES:
        print(name, build(sys.argv[1], name).release)
