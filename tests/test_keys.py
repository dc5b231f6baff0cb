"""Keys change when the bytes could, and at no other time.

No key covers this package's own code. A version stands for it, and `key_versions.json` holds the
digest of that code as it was when someone last decided on the version. After a change:

- If the same inputs could now give other bytes, raise the version that the failure names.
- Then, or if they cannot, run `python tests/test_keys.py` to confirm the version.
"""

import hashlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from aot.builder.tuning_fingerprint import code_digest
from aot.compilers import COMPILERS
from aot.compilers.interface import compiler_named
from aot.formats import keys

ROOT = Path(__file__).resolve().parent.parent
CONFIRMED = ROOT / "tests" / "key_versions.json"
PINNED = ["48c0e46c6d9f5153", "379238fbc25db326", "8f9c20a118d0d367", "9691ed3c345c7aff"]
SERVER = "jobs/forkserver.py", "jobs/server.py", "jobs/child.py", "builder/servers.py"
VERSIONS = {
    "keys.OBJECT_VERSION": (
        keys.OBJECT_VERSION,
        *("compilers/cute/**/*.py", "compilers/standin/*.py", "compilers/__init__.py"),
        *("model/*.py", "formats/recipe.py", "inputs/*.py", "jobs/staging.py", *SERVER),
    ),
    "keys.LIBRARY_VERSION": (
        keys.LIBRARY_VERSION,
        *("link/*.py", "compilers/c_compiler.py", "model/*.py"),
    ),
    **{
        f"{name}.KEY_VERSION": (
            compiler_named(name).KEY_VERSION,
            *(f"compilers/{name}/*.py", "compilers/units.py", "formats/keys.py", *SERVER),
        )
        for name in COMPILERS
    },
}


def state(name, package=ROOT / "aot"):
    version, *patterns = VERSIONS[name]
    found = [sorted(package.glob(pattern)) for pattern in patterns]
    assert all(found), f"a file that {name} stands for has moved"
    digests = (code_digest(path.read_bytes()) for paths in found for path in paths)
    return {"version": version, "code": hashlib.sha256("".join(digests).encode()).hexdigest()[:16]}


@pytest.mark.parametrize("name", VERSIONS)
def test_code_that_decides_bytes_changes_only_with_a_decision_on_its_version(name):
    assert state(name) == json.loads(CONFIRMED.read_text())[name], f"{name}: {__doc__}"


def test_that_decision_is_asked_for_after_a_change_to_code_and_not_to_a_comment(tmp_path):
    package = shutil.copytree(ROOT / "aot", tmp_path / "aot")
    with (package / "compilers/cute/lowering.py").open("a", buffering=1) as file:
        file.write("# A comment.\n")
        assert state("cute.KEY_VERSION", package) == state("cute.KEY_VERSION")
        file.write("LEVEL = 2\n")
        assert state("cute.KEY_VERSION", package) != state("cute.KEY_VERSION")


def test_a_comment_or_a_new_version_number_changes_no_key(project):
    from cache.machines import FILL, Site

    site, copy = Site(project.root / "site"), shutil.copytree(ROOT / "aot", project.root / "aot")
    first = project.json("build", project.folder)
    site.run(FILL, 2)
    for path in copy.rglob("*.py"):
        if path.parent.name not in ("kernels", "expr"):  # These are sources, as a user's are.
            text = re.sub(r'__version__ = ".*"', '__version__ = "99.0.0"', path.read_text())
            path.write_text(f"{text}# A comment.\n")
    edited = {"PYTHONPATH": f"{project.root}:{site.environment()['PYTHONPATH']}"}
    assert "99.0.0" in project.run("--version", **edited).stdout
    again = project.json("build", project.folder, PYTHONPATH=project.root)
    assert again["compiled"] == 0
    assert (again["release"], again["toolchain"]) == (first["release"], first["toolchain"])
    assert site.run(FILL, 2, options=("--on-miss", "error"), **edited).counts == (1, 0)


def test_real_keys_are_those_of_version_0_4(tmp_path):
    """These are from a record that 0.4.0 made with DSL 4.9.0 and tvm-ffi 0.1.16, on x86-64."""
    from cache.machines import Site
    from test_upgrades import DROP_IN
    from versions.matrix import newest_python

    from aot.store import record_files

    site, record = Site(tmp_path), tmp_path / "a.record"
    newest = {"python": newest_python(), "PYTHONPATH": site.packages}
    site.run(DROP_IN, options=("--record", record), **newest)
    assert [one.key[:16] for one in record_files.read(record).compiles] == PINNED


if __name__ == "__main__":
    CONFIRMED.write_text(json.dumps({name: state(name) for name in VERSIONS}, indent=2) + "\n")
    print(f"confirmed {len(VERSIONS)} versions", file=sys.stderr)
