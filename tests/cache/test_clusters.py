"""Ranks that a launcher starts on other nodes, and children that run other Pythons."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import venv

import pytest
from cache.machines import FILL, Site, ToySite
from projects import ROOT, python, run
from services import program

from aot.cache import clusters
from aot.store import record_files

RUN = sys.executable, "-m", "aot", "run"
RAY = "ray==2.61.0"
# A node has its own name and its own processes, and shares only files.
NODE = "unshare --map-root-user --uts --pid --fork --kill-child --mount-proc"
ON_NODE = f"{NODE} sh -c 'hostname node; exec \"$@\"' -"


@pytest.fixture
def site(tmp_path):
    return ToySite(tmp_path)


def join(*words):
    return shlex.join(map(str, words))


def offline(script, site, **env):
    """Run a script with no network but loopback. Whatever it starts ends with it."""
    script = f"set -e; ip link set lo up; hostname localhost; {script}"
    return run([*NODE.split(), "--net", "sh", "-c", script], site.root, **site.environment() | env)


def totals(site):
    report = json.loads((site.root / "report").read_text())
    record = record_files.read(site.root / "a.record")
    return report["hits"] + report["compiles"], len(record.compiles), record.skipped


def test_ranks_on_other_nodes_have_one_summary_report_and_record(site):
    rank = f"{ON_NODE} {join(sys.executable, site.program(FILL))}"
    options = "--record", "a.record", "--report", "report"
    command = [*RUN, *options, "--", "sh", "-c", f"{rank} 1 & {rank} 2 & {rank} 2; wait"]
    done = run(command, site.root, **site.environment())
    summary, recorded = done.stderr.splitlines()
    assert (done.returncode, totals(site)) == (0, (3, 2, []))
    assert "hits 1, compiles 2," in summary and "recorded 2 compiles" in recorded
    assert not list(site.root.glob(".aot-*"))


def test_a_refusal_on_another_node_fails_the_gate(site):
    rank = f"{ON_NODE} {join(sys.executable, site.program(FILL))} 1; true"
    done = run([*RUN, "--on-miss", "error", "--", "sh", "-c", rank], **site.environment())
    assert done.returncode == 1 and "went on after a compile was refused" in done.stderr


def test_a_node_that_lacks_the_record_does_not_start_another(site):
    (site.root / "own").mkdir()
    rank = f"mount -t tmpfs none own; {join(sys.executable, site.program(FILL))} 1"
    command = [*RUN, "--record", "own/a.record", "--", *NODE.split(), "sh", "-c", rank]
    done = run(command, site.root, **site.environment())
    assert done.returncode == 1 and "Record in a folder that all ranks share" in done.stderr


def test_ranks_that_each_have_their_own_run_add_to_one_report_and_record(site):
    command = [*RUN, "--record", "a.record", "--report", "report", "--", sys.executable]
    command.append(site.program(f"{FILL}; sys.stdout.flush(); sys.stdin.read(int(sys.argv[1]))"))
    env = os.environ | {name: str(value) for name, value in site.environment().items()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "1"], cwd=site.root, env=env, **pipes) as first:
        first.stdout.readline()
        assert run([*command, 0], site.root, **env).returncode == 0
    assert (first.returncode, totals(site)) == (0, (2, 2, []))
    run([*command, 0], site.root, **env)
    assert totals(site) == (1, 2, [])


def test_another_node_makes_its_own_wrapper_of_nvcc(site):
    (nvcc := site.root / "cuda/bin/nvcc").parent.mkdir(parents=True)
    nvcc.touch(0o755)
    look = "import os; print(os.listdir(os.environ['CUDA_HOME']))"
    rank = f"hostname node; mount -t tmpfs none $AOT_CACHE_DIR; {join(sys.executable, '-c', look)}"
    command = [*RUN, "--", *NODE.split(), "sh", "-c", rank]
    done = run(command, **site.environment(), CUDA_HOME=site.root / "cuda")
    assert "aot-bin" in done.stdout and done.stderr == ""


def test_variables_that_arrive_after_the_start_still_count(tmp_path):
    site = Site(tmp_path)
    site.prologue = f"import os; os.environ.update(AOT_JIT='1')\n{site.prologue}"
    done = site.run(FILL, 2, cached=False, succeeds=False, AOT_JIT_ON_MISS="error")
    assert "MissError: lib.fill.Fill is not in the cache" in done.errors


def test_no_secret_is_carried():
    env = {"AOT_JIT": "1", "AOT_SIGNING_PASSPHRASE": "x", "AOT_METRICS_URL": "redis://:x@host"}
    assert clusters.for_open_mpi(env) == {"OMPI_AOT_JIT": '{"AOT_JIT": "1"}'}


def test_a_python_with_another_package_of_our_name_is_left_alone(tmp_path):
    venv.create(tmp_path / "other")
    (packages,) = tmp_path.glob("other/lib/*/site-packages")
    (packages / "aot.py").write_text("NAME = 'theirs'")
    command = [*RUN, "--", tmp_path / "other/bin/python", "-c", "import aot; print(aot.NAME)"]
    done = run(command, tmp_path, PYTHONPATH="")
    assert (done.stdout, done.stderr) == ("theirs\n", "")


@pytest.mark.full
@pytest.mark.parametrize("name", ["python2.7", "python3.8", "python3.15"])
def test_a_child_of_any_python_is_silent_and_keeps_its_own_sitecustomize(name, tmp_path):
    command = [*RUN, "--", program(name), "-B", "-c", "import sitecustomize as s; print(s.__doc__)"]
    assert run(command, PYTHONPATH=tmp_path).stderr == ""
    (tmp_path / "sitecustomize.py").write_text("'theirs'")
    done = run(command, PYTHONPATH=tmp_path)
    assert (done.stdout, done.stderr) == ("theirs\n", "")


@pytest.mark.full
def test_a_fork_is_warned_only_of_the_programs_own_threads(site):
    source = """
        import threading
        from lib.fill import Fill
        for value in (1, 2):
            launch(Fill(value))
            os.waitpid(os.fork() or os._exit(0), 0)
            print("forked", file=sys.stderr)
            threading.Thread(target=threading.Event().wait, daemon=True).start()
    """
    lines = site.run(source, python=program("python3.15"), PYTHONPATH=site.packages).warnings
    assert lines[0] == "forked" and "is multi-threaded" in lines[1]


@pytest.mark.full
def test_the_start_file_alone_turns_the_cache_on(tmp_path):
    run([program("python3.15"), "-m", "venv", "--without-pip", tmp_path])
    (packages,) = tmp_path.glob("lib/*/site-packages")
    (packages / "checkout.pth").write_text(str(ROOT))
    for name in ("cute_aot_jit.py", "cute_aot_jit.start"):
        (packages / name).symlink_to(f"{sysconfig.get_path('purelib')}/{name}")
    code, given = "import sys; print('aot' in sys.modules)", {"executable": tmp_path / "bin/python"}
    assert (python(code, **given), python(code, **given, AOT_JIT=1)) == ("False", "True")


@pytest.mark.full
@pytest.mark.parametrize("name", ["mpiexec.hydra", "mpirun"])
def test_mpi_starts_ranks_on_other_nodes_with_the_cache(site, name):
    agent, own = site.root / "agent", f"env -i PATH=$PATH PYTHONPATH={site.packages}"
    if name == "mpirun":
        # Open MPI's daemons refuse loopback. So this drops the variables that they would not get.
        script = f'{own} "PMIX_RANK=$PMIX_RANK" "OMPI_AOT_JIT=$OMPI_AOT_JIT" {ON_NODE} "$@"'
        launch = "--allow-run-as-root", "--oversubscribe", "-n", 2, agent
    else:
        # Like ssh, this runs a command with none of the caller's environment.
        script = f'shift; {own} {ON_NODE} sh -c "$*"'
        launch = "-launcher", "rsh", "-launcher-exec", agent, "-localhost", "127.0.0.1"
        launch += "-hosts", "127.0.0.2,127.0.0.3", "-n", 2
    agent.write_text(f"#!/bin/sh\n{script}\n")
    agent.chmod(0o755)
    ranks = program(name), *launch, sys.executable, site.program(FILL), 1
    options = "--record", "a.record", "--report", "report"
    done = offline(join("timeout", 100, *RUN, *options, "--", *ranks), site)
    assert (done.returncode, done.stdout.count("1.0")) == (0, 2), done.stdout + done.stderr
    assert (totals(site), done.stderr.count("toy: hits")) == ((2, 1, []), 1)


@pytest.mark.full
def test_the_workers_of_a_running_ray_cluster_get_the_cache(tmp_path):
    site, ray = Site(tmp_path), ROOT / ".venv-versions" / RAY
    if not (ray / "bin/ray").exists():
        install = "-m", "uv", "pip", "install", "--python", sys.executable, "--target", ray, RAY
        assert run([sys.executable, *install]).returncode == 0
    # Without this file, Ray asks the clouds' metadata services even if its statistics are off.
    (site.root / "ray_bootstrap_config.yaml").write_text("{}")
    env = {"HOME": site.root, "RAY_USAGE_STATS_ENABLED": 0, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}
    env["PYTHONPATH"] = f"{site.environment()['PYTHONPATH']}:{ray}:{site.root}"
    start = sys.executable, ray / "bin/ray", "start", "--head", "--node-ip-address=127.0.0.1"
    start += "--include-dashboard=false", "--disable-usage-stats", "--num-cpus=2", "--num-gpus=0"
    start += "--object-store-memory=100000000", "--temp-dir=/run/ray"
    site.program("from lib.fill import Fill")
    driver = """if 1:
        import os, ray
        ray.init("127.0.0.1:6379", runtime_env={"env_vars": {"OWN": "kept"}})

        @ray.remote
        class Rank:
            def fill(self, value):
                from program import Fill, launch
                return launch(Fill(value)), os.environ["OWN"]

        ranks = {value: Rank.remote() for value in (1, 2)}
        print(ray.get([rank.fill.remote(value) for value, rank in ranks.items()]))
    """
    options = "--record", "a.record", "--report", "report", "--store", site.store
    command = join("timeout", 200, *RUN, *options, "--", sys.executable, "-c", driver)
    token = join(*start[:2], "get-auth-token", "--generate")
    cluster = f"mount -t tmpfs none /run; {token} > /dev/null; {join(*start)} >&2"
    done = offline(f"{cluster}; {command}", site, **env)
    assert done.stdout == "[(1.0, 'kept'), (2.0, 'kept')]\n", done.stderr
    assert (done.returncode, totals(site), len(site.entries("code"))) == (0, (2, 2, []), 2)
    assert done.stderr.count("cute: hits") == 1 and "hits 0, compiles 2," in done.stderr
