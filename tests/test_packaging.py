"""The package as it is installed, away from the checkout."""

import json
import shutil
import sys
import venv
import zipfile

import pytest
from cache.machines import STARTUP_MODULES
from projects import ROOT, python, run

LAUNCH = """
    import array, ctypes, sys, aot
    sys.path.append(sys.argv[1])
    from stand_ins import FakeTensor
    x = array.array("f", [1, 2, 3, 4])
    tensor = FakeTensor("float32", (4,), (1,), x.buffer_info()[0])
    aot.open()["scale"](tensor, tensor, 2.0)
    print(x.tolist(), aot.__file__.startswith(sys.prefix))
"""
BROWSE = """
    import time
    from aot.dashboard.app import create_app
    from aot.dashboard.backends import Backends
    from aot.store import open_store
    client = create_app(Backends(open_store(None), None, None), None).test_client()
    while not (builds := client.get("/api/builds").json["builds"]["rows"]):
        time.sleep(0.1)
    paths = ["", "builds", f"builds/{builds[0]['id']}", "releases", "releases/latest", "misses"]
    paths += ["metrics", "static/dashboard.css", "static/dashboard.js", "static/icon.svg"]
    print({client.get(f"/{path}").status_code for path in paths})
"""


def succeed(*command, **options):
    done = run(command, PYTHONPATH="", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(folder, *requirement):
    venv.create(folder)
    constraints = ("--constraint", ROOT / "constraints.txt")
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    succeed(*pip, "install", "--quiet", "--no-compile", *constraints, *requirement)
    return folder / "bin"


def loaded_at_start(scripts):
    """The modules of this package that a new Python has, without and with AOT_JIT=1.

    The first process with that variable also wraps nvcc for all the others, so its child is asked.
    """
    code = "import sys; print(*sorted(m for m in sys.modules if m.split('.')[0] == 'aot'))"
    command = [str(scripts / "python"), "-I", "-c"]
    parent = f"import subprocess; subprocess.run({[*command, code]})"
    without, cached = succeed(*command, code, AOT_JIT=""), succeed(*command, parent, AOT_JIT="1")
    return without.strip(), cached.strip()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of what a distribution is built from."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for name in ("aot", "worker"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for args in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Test")):
        succeed("git", *args, cwd=folder)
    return folder


@pytest.mark.full
def test_the_build_extra_builds_and_the_plain_wheel_launches(repository, tmp_path):
    builder = install(tmp_path / "builder", f"cute-aot[build] @ git+file://localhost{repository}")
    succeed(builder / "aot", "init", cwd=tmp_path)
    report = succeed(builder / "aot", "build", ".", "--arch", "host,sm_90a", "--json", cwd=tmp_path)
    assert json.loads(report)["compiled"] == 4
    shutil.rmtree(builder.parent)

    succeed(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", repository)
    (wheel,) = (tmp_path / "dist").iterdir()
    assert wheel.name.endswith("-py3-none-any.whl")
    assert "aot/link/native/dispatch.c" in zipfile.ZipFile(wheel).namelist()
    server = install(tmp_path / "server", wheel)
    installed = {path.name.split("-")[0] for path in server.parent.rglob("*.dist-info")}
    assert installed == {"cute_aot", "apache_tvm_ffi", "typing_extensions"}
    where = {"executable": server / "python", "cwd": tmp_path, "PYTHONPATH": ""}
    assert python(LAUNCH, ROOT / "tests", **where) == "[2.0, 4.0, 6.0, 8.0] True"
    assert loaded_at_start(server) == ("", STARTUP_MODULES)
    assert "scale(x, y, factor)" in succeed(server / "aot", "show", cwd=tmp_path)
    done = run([server / "aot", "build", "."], cwd=tmp_path, PYTHONPATH="")
    assert (done.returncode, "`build` extra" in done.stderr) == (1, True)
    done = run([server / "aot", "dashboard"], cwd=tmp_path, PYTHONPATH="")
    assert (done.returncode, "`dashboard` extra" in done.stderr) == (1, True)

    # With that extra alone, and so with neither Celery nor a compiler.
    pages = install(tmp_path / "server", f"cute-aot[dashboard] @ {wheel.as_uri()}")
    assert python(BROWSE, **{**where, "executable": pages / "python"}) == "{200}"


def test_an_editable_install_obeys_aot_jit_too(repository, tmp_path):
    checkout = shutil.copytree(repository, tmp_path / "checkout")
    scripts = install(tmp_path / "editable", "--no-deps", "--editable", checkout)
    assert loaded_at_start(scripts) == ("", STARTUP_MODULES)
