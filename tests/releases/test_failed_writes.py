"""A write that fails is an error that names its cause, and the tag stays where it was."""

import os
import shutil
import sys
import textwrap
import uuid

import pytest
from projects import run

IN_THE_WAY = "a file is where a folder should be"


@pytest.mark.parametrize("blocked", ["gc", "tags/prod/history", "builds", "releases"])
def test_a_file_where_the_store_needs_a_folder(project, command, blocked):
    shutil.rmtree(project.store / blocked)
    (project.store / blocked).touch()
    project.edit("shift.yaml", "[float32, int32]", "[float32]")
    assert IN_THE_WAY in command("build", project.folder, "--tag", "prod", status=1)["error"]
    assert command("tag")["tags"] == {"prod": project.releases[2]}


def test_a_file_where_a_cache_or_an_export_needs_a_folder(project, command):
    (file := project.root / "file").touch()
    for folder in (file, file / "below"):
        assert IN_THE_WAY in command("export", "prod", folder, status=1)["error"]
        assert IN_THE_WAY in command("fetch", "prod", "--cache-dir", folder, status=1)["error"]


def test_a_full_disk_and_a_read_only_one(project):
    code = """
        import shutil, subprocess, sys
        from aot.cli.main import main
        store, source, disk, release = sys.argv[1:]
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk], check=True)
        shutil.copytree(store, f"{disk}/store")
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler"], capture_output=True)
        for _ in range(2):
            for words in (
                ["export", "prod", f"{disk}/export"],
                ["fetch", "prod", "--cache-dir", f"{disk}/cache"],
                ["tag", "prod", release],
                ["rollback", "prod"],
                ["build", source, "--tag", "prod"],
            ):
                assert main([*words, "--store", f"{disk}/store"]) == 1
            subprocess.run(["mount", "-o", "remount,bind,ro", disk], check=True)
        main(["tag", "--store", f"{disk}/store"])
    """
    (disk := project.root / "disk").mkdir()
    python = [sys.executable, "-c", textwrap.dedent(code), project.store, project.folder]
    done = run(["unshare", "--map-root-user", "--mount", *python, disk, project.releases[0]])
    assert done.stdout == f"prod -> {project.releases[2]}  not signed\n", done.stderr
    causes = ["No space left on device"] * 5 + ["Read-only file system"] * 5
    for line, cause in zip(done.stderr.splitlines(), causes, strict=True):
        assert line.startswith("error: ") and cause in line


def test_an_export_goes_where_it_was_told(project, command, s3, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("HOME", str(project.root))
    before = os.listdir()
    for place in ("~/copy", f"s3://kernels/{uuid.uuid4().hex}"):
        command("export", "prod", place)
        assert project.open("prod", store=place).digest == project.releases[2]
        assert "contains other" in command("export", project.releases[0], place, status=2)["error"]
    for place in ("", "gs://kernels", "copy\n"):
        command("export", "prod", place, status=2)
    assert (os.listdir(), (project.root / "copy/tags").is_dir()) == (before, True)
