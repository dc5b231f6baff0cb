"""Builds on machines that are set up in ordinary but awkward ways."""

import os
import shutil
import subprocess
import tempfile
import zipfile

import pytest
from projects import counts

import aot
from aot.builder.sources import take_snapshot
from aot.compilers.c_compiler import describe_cc, find_cc, run_cc
from aot.manifest import SourceSpec
from aot.model.variant import Import


@pytest.fixture
def project(project):
    project.edit("shift.yaml", "[float32, float64]", "[float32]")
    return project


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


def test_a_zip_on_the_path_counts_only_if_the_kernel_imports_from_it(project):
    used, unrelated = project.root / "used.zip", project.root / "unrelated.egg"
    write_zip(used, {"lib/tables/__init__.py": "import yaml\nFACTOR = 4\n"})
    write_zip(unrelated, {"other.py": "", "EGG-INFO/PKG-INFO": "Name: other\n"})
    project.write(
        "kernels/constants.py",
        """
        import importlib.metadata
        from tables import FACTOR
        assert importlib.metadata.version("pyyaml")
        """,
    )
    path = f"{unrelated}:{used}/lib"
    assert project.json("build", "src", PYTHONPATH=path)["compiled"] == 1
    assert project.shifted() == 41
    assert project.json("build", "src", PYTHONPATH=f"{used}/lib")["compiled"] == 0
    write_zip(used, {"lib/tables/__init__.py": "import yaml\nFACTOR = 5\n"})
    (item,) = project.json("build", "src", PYTHONPATH=f"{used}/lib")["compiles"]
    assert (item["why"], project.shifted()) == (["package tables changed"], 51)


def test_a_zip_on_the_path_that_the_kernel_reads_as_data_is_refused_by_name(project):
    write_zip(archive := project.root / "data.zip", {"factor": "7"})
    text = f"import zipfile\nFACTOR = int(zipfile.ZipFile({str(archive)!r}).read('factor'))\n"
    project.write("kernels/constants.py", text)
    done = project.run("build", "src", PYTHONPATH=archive)
    assert done.returncode == 1
    assert "`sources: [../data.zip]`" in done.stderr


def test_what_a_compiler_takes_from_home_or_the_library_path_is_in_the_key(tmp_path, monkeypatch):
    def make_library(value):
        (tmp_path / "part.c").write_text(f"int part(void) {{ return {value}; }}")
        subprocess.run(
            ["cc", "-shared", "-fPIC", "part.c", "-o", "libpart.so"], cwd=tmp_path, check=True
        )

    make_library(1)
    (tmp_path / "front.c").write_text(
        "#include <unistd.h>\nint part(void);\n"
        "int main(int n, char **words) { part(); return execvp(words[1], words + 1); }"
    )
    subprocess.run(["cc", "front.c", "-L.", "-lpart", "-o", "front"], cwd=tmp_path, check=True)
    (tmp_path / "wrapper").write_text('#!/bin/sh -u\nexec cc $(cat "$HOME/flags") "$@"\n')
    (tmp_path / "wrapper").chmod(0o755)
    (tmp_path / "flags").write_text("")
    monkeypatch.setenv("CC", f"{tmp_path}/front {tmp_path}/wrapper")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(aot.BuildError, match=r"(?s)libpart.so.*CC='env NAME=value gcc'"):
        describe_cc(find_cc())

    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/")
    digests = [describe_cc(find_cc())["cc"]]
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/absent:{tmp_path}")
    assert describe_cc(find_cc())["cc"] == digests[0]
    for flags in ("-fwrapv", "-Wl,-z,norelro"):
        (tmp_path / "flags").write_text(flags)
        digests.append(describe_cc(find_cc())["cc"])
    make_library(2)
    digests.append(describe_cc(find_cc())["cc"])
    assert len(set(digests)) == 4


def test_search_paths_and_secrets_do_not_reach_the_c_compiler(monkeypatch):
    for name in ("CPATH", "LIBRARY_PATH", "LD_RUN_PATH", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "unkeyed")
    assert "unkeyed" not in run_cc([shutil.which("env")]).stdout


@pytest.mark.parametrize(("cc", "message"), [("'gcc", "CC is no command"), ("./empty", "Check CC")])
def test_a_compiler_that_cannot_run_is_named(tmp_path, monkeypatch, cc, message):
    (tmp_path / "empty").touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", cc)
    with pytest.raises(aot.BuildError, match=message):
        describe_cc(find_cc())


def test_a_long_chain_of_imports_and_a_deep_expression_build(project):
    for step in range(500):
        project.write(f"kernels/m{step}.py", f"from m{step + 1} import FACTOR\n")
    project.write("kernels/m500.py", "FACTOR = " + "0 + " * 4000 + "3\n")
    project.write("kernels/constants.py", "from m0 import FACTOR\n")
    project.append("kernels/shift.py", "DEEP = " + "0 + " * 1500 + "1\n")
    assert counts(project.build()) == (1, 0)
    assert project.shifted() == 31

    project.write("kernels/constants.py", "def again():\n    again()\nagain()\n")
    with pytest.raises(aot.BuildError, match=r"(?s)constants.py:2.*nested too deeply"):
        project.build()


@pytest.mark.parametrize("text", ["-" * 100_000 + "1", "(" * 1000 + ")" * 1000], ids=["-", "("])
def test_a_file_that_is_too_deep_to_parse_is_still_a_source(project, text):
    project.write("kernels/constants.py", text)
    spec = SourceSpec((Import("kernels/shift.py", "shift"),), (), ())
    assert "kernels/constants.py" in take_snapshot(project.folder, spec).sources.files


def test_a_temporary_folder_that_takes_no_file_is_a_clear_error(project, monkeypatch):
    def fails(message):
        with monkeypatch.context() as patch, pytest.raises(aot.BuildError) as caught:
            patch.setattr(tempfile, "tempdir", os.devnull)
            project.build()
        assert message in str(caught.value)
        assert "name another folder in TMPDIR" in str(caught.value)

    fails("cannot stage the compile")
    project.build()
    shutil.rmtree(project.store / "cache/libraries")
    fails("cannot link shift")


def test_a_disk_that_fills_during_a_compile_is_a_clear_error(project):
    project.append(
        "kernels/constants.py",
        "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n",
    )
    with pytest.raises(aot.BuildError, match=r"could not write a file.*TMPDIR") as caught:
        project.build()
    assert "Traceback" not in str(caught.value)
