"""Modules that lie in other folders than the entry's."""

import shutil

import pytest
from projects import KERNEL, Project, counts

import aot
from aot.builder.import_path import added_folders

AS_SCRIPT = """\
import os, sys
if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path.insert(0, os.path.join(here, "../../.."))
"""
ALWAYS = """\
import sys
from pathlib import Path
sys.path.append(str(Path(__file__).parents[3]))
"""


@pytest.fixture
def project(project):
    """The entry is three folders below `helpers`, as in CUTLASS's examples."""
    project.write("../examples/helpers/__init__.py", "")
    project.write("../examples/helpers/unused.py", "")
    project.write("../examples/helpers/tables.py", "FACTOR = 4\n")
    project.write("../examples/a/b/c/shift.py", KERNEL.replace("constants", "helpers.tables"))
    project.edit("shift.yaml", "kernels/shift.py", "../examples/a/b/c/shift.py")
    project.edit("shift.yaml", "[float32, float64]", "[float32]")
    return project


def test_a_nearby_module_names_its_root_which_is_keyed_by_content_alone(project, tmp_path_factory):
    with pytest.raises(aot.BuildError, match=r"Add `import_roots: \[../examples\]`") as caught:
        project.build()
    assert "Install" not in str(caught.value)
    project.append("shift.yaml", "import_roots: ../examples\n")
    release = project.build().release
    assert project.shifted() == 41

    moved = Project(tmp_path_factory.mktemp("moved"))
    shutil.copytree(project.root, moved.root, dirs_exist_ok=True)
    moved.write("../examples/helpers/unused.py", "CHANGED = True\n")
    result = moved.build()
    assert (counts(result), result.release) == ((0, 1), release)
    moved.write("../examples/helpers/tables.py", "FACTOR = 5\n")
    assert moved.build().compiles[0].why == ["source examples/helpers/tables.py changed"]
    assert moved.shifted() == 51


@pytest.mark.parametrize("start", [AS_SCRIPT, ALWAYS], ids=["as a script", "always"])
def test_a_file_that_extends_its_own_path_needs_no_root(project, start):
    project.edit("../examples/a/b/c/shift.py", "import cutlass", f"{start}import cutlass")
    result = project.build()
    assert (counts(result), result.warnings, project.shifted()) == ((1, 0), [], 41)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("os.path.dirname(os.path.dirname(__file__))", "a"),
        ("os.path.abspath(os.path.join(os.path.dirname(__file__), os.pardir, '..'))", "."),
        ("os.path.dirname(__file__) + '/..'", "a"),
        ("str(Path(__file__).resolve().parent.parent / 'b')", "a/b"),
        ("Path(__file__).parents[2].joinpath('a').as_posix()", "a"),
        ("Path(__file__).parents[99]", None),
        ("os.path.join(os.path.dirname(__file__), 'absent')", None),
        ("os.path.join(os.path.dirname(__file__), unknown())", None),
        ("'/usr'", None),
        ("'..'", None),
    ],
)
def test_only_a_path_from_the_files_own_is_followed(tmp_path, path, expected):
    (tmp_path / "a/b").mkdir(parents=True)
    source = f"root = {path}\nif root not in sys.path:\n    sys.path.insert(0, root)\n"
    found = added_folders(tmp_path / "a/b/k.py", source.encode())
    assert found == ([(tmp_path / expected, False)] if expected else [])


@pytest.mark.parametrize(("root", "message"), [("/usr", "one machine"), ("absent", "no folder")])
def test_a_root_must_be_a_folder_relative_to_the_manifest(project, root, message):
    project.append("shift.yaml", f"import_roots: [{root}]\n")
    with pytest.raises(aot.ManifestError, match=f"import_roots: .*{message}"):
        project.build()
