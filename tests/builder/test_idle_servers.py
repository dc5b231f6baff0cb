"""The compile server that waits for the next build."""

import os
import shutil
import signal
import socket
import stat
from pathlib import Path

import pytest
from projects import counts, wait_for

import aot
from aot.jobs import idle_servers
from aot.jobs.idle_servers import wait_for_build


@pytest.fixture
def sockets(tmp_path, monkeypatch):
    """This test's own folder of sockets. The other caches stay shared."""
    monkeypatch.setattr(idle_servers, "cache_home", lambda: str(tmp_path / "home"))
    monkeypatch.delenv("AOT_COMPILE_SERVER_SECONDS", raising=False)
    yield tmp_path / "home/servers"
    shutil.rmtree(tmp_path / "home", ignore_errors=True)


@pytest.fixture
def project(project):
    """The kernel imports an installed package, and writes down which server it was forked from."""
    project.edit("shift.yaml", "[float32, float64]", "[float32]")
    note = f"import os\nopen({str(project.root / 'pid')!r}, 'w').write(str(os.getppid()))\n"
    project.write("kernels/constants.py", f"from tables import FACTOR\n{note}")
    project.write("../site/tables.py", "import os\nFACTOR = int(os.environ.get('FACTOR', 2))\n")
    return project


def compile_again(project, build=None):
    """Return the id of the server that compiled."""
    project.append("kernels/shift.py", "# An edit.\n")
    assert (build or project.build)()
    return int((project.root / "pid").read_text())


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


def test_a_server_serves_the_next_build_until_an_input_changes(project, sockets, monkeypatch):
    monkeypatch.syspath_prepend(project.root / "site")
    first = compile_again(project)
    (project.root / "site/tables.py").touch()
    assert compile_again(project) == first
    assert sockets.stat().st_mode & 0o777 == 0o700

    project.edit("../site/tables.py", "2", "3")
    second = compile_again(project)
    assert project.shifted() == 31
    project.append("shift.yaml", "env: {FACTOR: 4}\n")
    third = compile_again(project)
    assert project.shifted() == 41

    os.kill(third, signal.SIGKILL)
    wait_for(lambda: has_ended(third))
    fourth = compile_again(project)
    assert len({first, second, third, fourth}) == 4
    assert not any(map(has_ended, (first, second, fourth)))
    shutil.rmtree(sockets)
    wait_for(lambda: all(map(has_ended, (first, second, fourth))))


def test_a_server_outlives_a_command_without_its_pipes_and_leaves_by_itself(project):
    def build(seconds):
        # This returns only when the command's pipes have closed.
        env = {"PYTHONPATH": project.root / "site", "AOT_COMPILE_SERVER_SECONDS": seconds}
        return compile_again(project, lambda: project.json("build", "src", **env))

    server = build(120)
    scratch = Path(f"/proc/{server}/cwd").resolve()
    unkept = build(0)
    assert unkept != server and has_ended(unkept)
    assert build(0.2) == server
    wait_for(lambda: has_ended(server), seconds=20)
    assert not scratch.exists()


def test_a_server_is_kept_until_a_path_that_its_imports_looked_for_changes(
    project, sockets, monkeypatch
):
    monkeypatch.syspath_prepend(project.root / "site")
    project.append("../site/tables.py", f"FACTOR += os.path.exists({str(project.root / 'x')!r})\n")
    first = compile_again(project)
    assert compile_again(project) == first
    (project.root / "x").touch()
    assert compile_again(project) != first
    assert project.shifted() == 31


def test_a_stuck_server_is_passed_over(project, sockets, monkeypatch):
    monkeypatch.setattr("aot.jobs.forkserver._GRACE_SECONDS", 0.2)
    monkeypatch.setattr(idle_servers, "digest_json", lambda inputs: "stuck")
    project.write("kernels/constants.py", "FACTOR = 2\n")
    sockets.mkdir(0o700, parents=True)
    monkeypatch.chdir(sockets)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("stuck")
        listener.listen()
        assert counts(project.build()) == (1, 0)


def test_a_folder_that_others_can_enter_is_not_used(sockets, monkeypatch):
    path = idle_servers.address("inputs")
    monkeypatch.chdir(sockets)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(os.path.basename(path))
        listener.listen()
        sockets.chmod(0o755)
        assert idle_servers.connect(path) is None
        with pytest.raises(PermissionError):
            wait_for_build(f"{path}-2", 0, lambda: None)
        sockets.chmod(0o700)
        idle_servers.connect(path).close()


def test_the_address_depends_on_what_a_server_would_inherit(sockets, monkeypatch):
    first = idle_servers.address("inputs")
    monkeypatch.setenv("UNRELATED", "1")
    assert idle_servers.address("inputs") == first
    monkeypatch.setenv("LD_LIBRARY_PATH", "/another")
    assert idle_servers.address("inputs") != first


def test_only_the_four_newest_servers_keep_their_sockets(sockets):
    path = idle_servers.address("inputs")
    for age in range(6):
        os.mknod(sockets / str(age), stat.S_IFSOCK | 0o600)
        os.utime(sockets / str(age), (100 - age, 100 - age))
    idle_servers.stop_oldest(path)
    assert sorted(os.listdir(sockets)) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("text", ["off", "-1", "inf", "nan"])
def test_a_wait_that_is_no_number_of_seconds_is_refused(project, monkeypatch, text):
    monkeypatch.setenv("AOT_COMPILE_SERVER_SECONDS", text)
    with pytest.raises(aot.UsageError, match="or 0 to keep no server"):
        project.build()
