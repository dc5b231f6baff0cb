"""Fetching, exporting and auditing a release, and the verdict on a machine."""

import json
import os
import shutil
import sys
import textwrap

import pytest
from projects import damage, run

import aot
from aot.base.digests import canonical, digest
from aot.store import open_store, releases

SEALED_OFF = """
    import os, socket, sys
    sys.modules.update(dict.fromkeys(["yaml", "boto3", "celery", "redis", "cutlass", "tqdm"]))
    import numpy as np, aot
    assert os.geteuid() and not os.access(sys.argv[1], os.W_OK)
    sys.addaudithook(lambda event, args: event.startswith("socket.") and os._exit(9))
    x = np.full(4, 10, np.float32)
    aot.open("prod", store=sys.argv[1], offline=True)["shift"](x, x)
    print(x[0])
"""


def rewritten(project, change):
    """The digest of a copy of `prod` whose index has been through `change`."""
    store, old = open_store(project.store), project.releases[2]
    index = json.loads(store.get(releases.index_key(old)))
    change(*index["platforms"])
    new = digest(canonical(index))
    shutil.copytree(project.store / "releases" / old, project.store / "releases" / new)
    store.put(releases.index_key(new), canonical(index))
    return new


def test_an_export_runs_read_only_for_a_user_with_no_root_network_home_or_extras(project):
    folder = project.root / "air gap"
    for _ in range(2):
        assert project.json("export", "prod", folder)["tags"] == ["latest", "prod"]
    assert os.listdir(folder / "releases") == project.releases[2:]
    assert "contains other files" in project.run("export", project.releases[0], folder).stderr
    shutil.rmtree(project.store)
    run(["chmod", "-R", "a-w", folder])
    try:
        # In a namespace of its own, root is an ordinary user with no network.
        plain = ["unshare", "--user", "--net", "--map-user=1000"] if os.geteuid() == 0 else []
        command = [*plain, sys.executable, "-c", textwrap.dedent(SEALED_OFF), folder]
        done = run(command, HOME=folder / "none", XDG_CACHE_HOME="")
    finally:
        run(["chmod", "-R", "u+w", folder])
    assert done.stdout == "35.0\n", done.stderr
    project.store = folder
    assert project.json("audit")["ok"]


def test_fetch_leaves_all_that_a_process_needs(project):
    first, second = (project.json("fetch", "prod", "--cache-dir", project.cache) for _ in "12")
    assert [(done["downloads"], done["cache_hits"]) for done in (first, second)] == [(1, 0), (0, 1)]
    done = project.run("fetch", "prod", AOT_CACHE_DIR=project.root / "small", AOT_CACHE_SIZE="1K")
    assert (done.returncode, "did not keep the release" in done.stderr) == (1, True)
    shutil.rmtree(project.store)
    assert project.run("fetch", "prod", "--cache-dir", project.cache).returncode == 1
    kernels = project.open("prod", offline=True)
    kernels.preload()
    assert (kernels.digest, kernels.stats()["cache_hits"]) == (project.releases[2], 1)


def test_audit_names_every_damaged_or_missing_file(project):
    folder = project.store / "releases" / project.releases[2]
    assert (
        project.json("audit", "prod")["files"] == sum(p.is_file() for p in folder.rglob("*")) == 6
    )
    (library,), (source, _) = (folder / "libraries").iterdir(), (folder / "sources").iterdir()
    damage(library)
    source.unlink()
    done = project.run("audit", "prod", "--json")
    first, second = json.loads(done.stdout)["problems"]
    assert (done.returncode, str(library) in first, str(source) in second) == (1, True, True)


def test_a_rebuild_needs_only_the_release_and_finds_a_library_that_is_not_its_sources(project):
    shutil.rmtree(project.store / "cache")
    shutil.rmtree(project.folder)
    report = project.json("audit", "prod", "--rebuild")
    assert (report["rebuilt"], report["problems"], report["notes"]) == (1, [], [])

    (other,) = (project.store / "releases" / project.releases[0] / "libraries").iterdir()
    forged = rewritten(
        project, lambda i: i["kernels"][0]["libraries"]["host"].update(digest=other.stem)
    )
    shutil.copy(other, project.store / "releases" / forged / "libraries")
    assert project.json("audit", forged)["ok"]
    done = project.run("audit", forged, "--rebuild")
    assert (done.returncode, "shift for host compiles to other bytes" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("machine", "riscv64", "built for riscv64 hosts"),
        ("tvm_ffi", "0.1.99", "needs tvm-ffi 0.1.99"),
        ("tvm_ffi", "0.0.9", "needs tvm-ffi 0.0.9"),
        ("glibc", "2.100", "needs glibc 2.100"),
    ],
)
def test_the_loader_and_doctor_refuse_a_mismatch_in_the_same_words(project, part, value, message):
    def change(index):
        library = index["kernels"][0]["libraries"]["host"]
        (library if part == "glibc" else index["platform"])[part] = value

    release = rewritten(project, change)
    with pytest.raises(aot.CompatibilityError, match=message) as caught:
        project.shifted(release)
    assert not list(project.cache.glob("v1/*.so"))
    done = project.run("doctor", release)
    assert (done.returncode, str(caught.value) in done.stdout) == (1, True)


def test_doctor_says_whether_every_kernel_can_run_here(project):
    assert "every kernel of" in project.json("doctor", "prod")["checks"][-1]["detail"]

    def retarget(index):
        libraries = index["kernels"][0]["libraries"]
        libraries["sm_75"] = libraries.pop("host")

    assert "cannot run shift (sm_75)" in project.run("doctor", rewritten(project, retarget)).stdout
