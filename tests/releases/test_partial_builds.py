"""A move loses no kernel unless --drop says so, and --keep-rest keeps the rest."""

import re
import shlex
import shutil

import pytest
from projects import MANIFEST, Project, damage

import aot
from aot.base.digests import digest
from aot.cli.main import main
from aot.formats.index import encode_indexes
from aot.formats.record import Record
from aot.measure.results import FAILED, VERIFIED, Verdict, record_verdicts, states
from aot.releases.audit import audit
from aot.store import open_store, record_files, releases, tags


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """`latest` has `shift` for the host, and `double` for the host and for sm_90a."""
    project = Project(tmp_path_factory.mktemp("whole"))
    project.edit("shift.yaml", "[float32, float64]", "[float32]")
    args = MANIFEST.partition("args:")[2].replace("$dtype", "float32")
    head = "kernel: double\nexpr: {y: 2 * x}\narch: [sm_90a, host]\n"
    project.write("double.yaml", f"{head}args:{args}")
    project.release = project.build().release
    return project


@pytest.fixture
def partial(whole, tmp_path):
    project = Project(tmp_path / "partial")
    shutil.copytree(whole.root, project.root, dirs_exist_ok=True)
    return project


def build(project, name, **options):
    return aot.build.build(project.folder / name, store=project.store, **options)


def test_a_build_names_the_kernels_and_architectures_that_it_drops(partial):
    (warning,) = build(partial, "double.yaml", arch="host").warnings
    assert warning.splitlines()[:3] == [
        "the tag 'latest' no longer serves:",
        "  double for sm_90a",
        "  the kernel shift (host)",
    ]
    assert "--keep-rest" in warning
    assert partial.build().warnings == []


@pytest.mark.parametrize(
    ("name", "arch", "lost"),
    [("shift.yaml", None, "the kernel double"), (".", "host", "double for sm_90a")],
)
def test_a_refused_build_names_two_commands_that_finish_it(whole, partial, name, arch, lost):
    store = open_store(partial.store)
    tags.move(store, "prod", whole.release)
    with pytest.raises(aot.BuildError, match=lost) as refusal:
        build(partial, name, arch=arch, tag="prod")
    assert (refusal.value.result.release, tags.current(store, "prod")) == (None, whole.release)

    keep, drop = map(shlex.split, re.findall("`aot (tag .*)`", str(refusal.value)))
    assert main(drop[:-1]) == 1
    assert (main(keep), tags.current(store, "prod")) == (0, whole.release)
    assert (main(drop), tags.current(store, "prod")) == (0, drop[2])
    assert (main(keep + drop[-1:]), partial.shifted("prod")) == (2, 21)


def test_drop_and_a_rollback_move_the_tag_and_name_the_loss(partial, capsys):
    def warned(*words):
        assert main([*words, "--store", str(partial.store)]) == 0
        return "the kernel double" in capsys.readouterr().err

    assert not warned("tag", "prod", "latest")
    assert warned("build", str(partial.folder / "shift.yaml"), "--tag", "prod", "--drop")
    assert not warned("tag", "prod", "latest")
    assert warned("rollback", "prod")
    assert list(partial.open("prod")) == ["shift"]


def test_a_move_that_cannot_tell_what_it_loses_needs_drop(project, command):
    damage(project.store / releases.index_key(project.releases[2]))
    move = "tag", "prod", project.releases[0]
    assert "it is unknown what the tag 'prod' stops serving" in command(*move, status=1)["error"]
    assert command(*move, "--drop")["release"] == project.releases[0]


def test_keeping_the_rest_of_an_unchanged_release_gives_that_release(whole, partial):
    result = build(partial, "double.yaml", arch="host", keep_rest=True)
    assert (result.release, result.warnings) == (whole.release, [])
    assert build(partial, "shift.yaml", tag="new", keep_rest=True).warnings == []
    assert list(partial.open("new")) == ["shift"]


def test_the_rest_is_kept_with_its_results_and_outlives_its_release(whole, partial):
    store = open_store(partial.store)
    library = releases.read_index(store, whole.release).kernels["shift"].libraries["host"]
    record_verdicts(store, whole.release, library, 0, [Verdict(VERIFIED, device="a CPU")])
    partial.edit("double.yaml", "2 * x", "3 * x")
    result = build(partial, "double.yaml", arch="host", keep_rest=True)
    (warning,) = result.warnings
    assert "double has changed, and keeps its earlier code for sm_90a" in warning

    for folder in (partial.store / "releases").iterdir():
        if folder.name != result.release:
            shutil.rmtree(folder)
    assert (partial.shifted(), partial.shifted(result.release)) == (21, 21)
    assert audit(store, "latest").problems == []
    found = {(one.kernel, one.arch): one.verdict.state for one in states(store, result.release)}
    assert (len(found), found["shift", "host"]) == (3, VERIFIED)

    partial.edit("double.yaml", "* x", "* a")
    partial.edit("double.yaml", "  x:", "  a:")
    with pytest.raises(aot.UsageError, match="double for sm_90a, because of a change to its args"):
        build(partial, "double.yaml", arch="host", keep_rest=True)
    assert tags.current(store, "latest") == result.release


def test_another_platform_is_named_and_kept_only_with_the_same_variants(whole, partial):
    store = open_store(partial.store)
    index = releases.read_index(store, whole.release)
    other = index._replace(platform=index.platform._replace(machine="aarch64"))
    both = digest(data := encode_indexes([index, other]))
    shutil.copytree(*(partial.store / "releases" / name for name in (whole.release, both)))
    store.put(releases.index_key(both), data)
    tags.move(store, "latest", both)
    assert build(partial, "shift.yaml", keep_rest=True).release == both
    tags.move(store, "prod", both)
    with pytest.raises(aot.BuildError, match=f"the platform {other.platform.name}"):
        partial.build(tag="prod")

    partial.edit("shift.yaml", "kernel: shift", "kernel: renamed")
    with pytest.raises(aot.UsageError, match=r"leave renamed .* --toolchain aarch64"):
        build(partial, "shift.yaml", keep_rest=True)
    assert f"the platform {other.platform.name}" in build(partial, "double.yaml").warnings[0]


def test_recorded_kernels_are_named_and_kept(partial, recording):
    halves = [partial.root / f"{number}.record" for number in range(2)]
    record = record_files.read(recording.record)
    for path, one in zip(halves, record.compiles, strict=True):
        path.write_bytes(Record([one], compilers=record.compilers).encode())
    build(partial, halves[0], keep_rest=True)
    joined = build(partial, halves[1], keep_rest=True)
    together = aot.build.build([partial.folder, recording.record], store=partial.store)
    assert (joined.release, joined.warnings) == (together.release, [])
    (warning,) = build(partial, halves[0]).warnings
    assert "the kernel shift (host)" in warning
    assert "fill for host (1)" in warning
    build(partial, halves[0], tag="prod")
    with pytest.raises(aot.BuildError, match=r"fill for host \(1\)"):
        build(partial, halves[1], tag="prod")


def test_tag_and_rollback_name_the_variants_that_go(project, command):
    lost = "shift for host with dtype=int32"
    assert lost in command("rollback", "prod")["stderr"]
    assert command("tag", "prod", project.releases[2])["stderr"] == ""
    # A library is replaced whole, so its own variants cannot be kept.
    done = command("tag", "prod", project.releases[0], "--keep-rest")
    assert (done["release"], lost in done["stderr"]) == (project.releases[0], True)
    assert "--keep-rest" not in done["stderr"]


def test_tag_keeps_the_rest(project, partial, command):
    shutil.copytree(partial.store, project.store, dirs_exist_ok=True)
    command("tag", "latest", "prod", "--keep-rest")
    assert (list(project.open()), project.shifted()) == (["double", "shift"], 35)


def test_a_move_goes_on_if_the_last_release_is_lost(project, command):
    shutil.rmtree(project.store / "releases" / project.releases[2])
    move = "tag", "prod", project.releases[0]
    assert "has no release" in command(*move, "--keep-rest", status=1)["error"]
    assert "it is unknown what the tag 'prod' stops serving" in command(*move)["stderr"]


def test_only_latest_and_a_rollback_move_to_a_release_that_failed_verification(project, command):
    store, release = open_store(project.store), project.releases[0]
    library = releases.read_index(store, release).kernels["shift"].libraries["host"]
    record_verdicts(store, release, library, 0, [Verdict(FAILED, "y differs", "a CPU")])
    failed = f"release {release[:12]} failed verification: shift host dtype=float32"
    assert failed in command("tag", "canary", release, "--drop", status=1)["error"]
    assert failed in command("tag", "latest", release)["stderr"]
    command("rollback", "prod")
    assert failed in command("rollback", "prod")["stderr"]
    command("tag", "prod", release)  # Signing a tag again is such a move.
