"""`aot tune` on host kernels, and what a build makes of its file."""

import shutil

import pytest
from measure.planted import plant
from projects import Project, counts, run

from aot.measure import local
from aot.measure.jobs import Device
from aot.measure.results import Verdict
from aot.tuning.autotune import choose

# `lazy` skips an element, so nothing is faster.
CANDIDATES = ("slow", "lazy", "uncompilable", "crash", "none")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    project = plant(Project(tmp_path_factory.mktemp("tuned")), *CANDIDATES, section="tune")
    project.report = project.json("tune", project.folder, "--jobs", 1)
    return project


@pytest.fixture
def project(tuned, tmp_path):
    for name in ("src", "store"):
        shutil.copytree(tuned.root / name, tmp_path / name)
    return plant(Project(tmp_path), *CANDIDATES, section="tune")


def fault_built(project, cli):
    (variant,) = cli(project, "check", project.folder)["kernels"][0]["variants"]
    return variant["tune"]["fault"]


def test_a_slow_combination_loses_and_a_wrong_one_cannot_win(tuned):
    (result,) = tuned.report["results"]
    assert (result["winner"], result["gain"] > 3) == ({"fault": "none"}, True)
    states = {one["tune"]["fault"]: one["state"] for one in result["candidates"]}
    assert states == dict.fromkeys(CANDIDATES, "failed") | {"slow": "verified", "none": "verified"}
    assert "planted at compile" in result["candidates"][-1]["reason"]
    text = (tuned.folder / "double.tuning").read_text()
    assert "  host:\n    - for: {}\n      use: {fault: none}\n" in text
    assert result["device"] in text


def test_a_build_has_only_the_winner_and_compiles_nothing_more(project, cli):
    result = project.build(verify=True)
    assert (counts(result), result.warnings) == ((0, 1), [])
    (project.folder / "double.tuning").unlink()
    assert project.build().release != result.release
    plant(project, "none", section="tune")
    assert project.build().release == result.release


def test_candidates_never_take_the_tag_of_an_ordinary_release(project, cli):
    release = project.build().release
    report = cli(project, "tune", project.folder, "--tag", "latest")
    assert (report["status"], "names an ordinary release" in report["error"]) == (2, True)
    assert project.open().digest == release


def test_a_stale_winner_warns_and_an_unlisted_one_is_not_used(project, cli):
    project.append("references.py", "# no matter\n")
    project.append("double.py", '\n\n"""No matter."""  # nor this\n')
    for name in ("double.tuning", "double.yaml"):
        path = project.folder / name
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert project.build().warnings == []
    project.edit("double.yaml", "2000", "3000")
    (warning,) = project.build().warnings
    assert "double.tuning:5: 1 of the winners for host are stale" in warning
    assert fault_built(project, cli) == "none"
    project.edit("double.yaml", ", none]", "]")
    (warning,) = project.build().warnings
    assert "fault=none of double host is no longer a combination of `tune`" in warning
    assert fault_built(project, cli) == "slow"


def test_a_change_to_the_kernel_makes_its_winner_stale(project):
    project.edit("double.py", "x[i] * 2", "x[i] + x[i]")
    assert "are stale" in project.build().warnings[0]


def test_measuring_needs_only_the_store_and_writing_needs_no_device(project, cli, monkeypatch):
    (project.folder / "double.tuning").unlink()
    plant(project, "slow", "none", section="tune")
    assert cli(project, "tune", project.folder, "--prepare")["files"] == []
    assert cli(project, "export", "tuning", project.root / "exported")["status"] == 0
    project.store = project.root / "exported"

    # With the compiler's packages hidden, and no C compiler on the path.
    code = """if True:
        import importlib.machinery, sys
        from aot.cli import main

        find = importlib.machinery.PathFinder.find_spec
        hide = lambda name, *rest: None if "cutlass" in name else find(name, *rest)
        importlib.machinery.PathFinder.find_spec = hide
        sys.exit(main(sys.argv[1:]))
    """
    executable, _, _, *store = project.command()
    done = run([executable, "-c", code, "tune", *store], PATH="/nonexistent")
    assert (done.returncode, "1 variant: 1 tuned" in done.stdout) == (0, True), done.stderr
    assert not (project.folder / "double.tuning").exists()
    done = run([executable, "-c", code, "tune", project.folder, *store], PATH="/nonexistent")
    assert (done.returncode, fault_built(project, cli)) == (0, "none"), done.stderr
    written = (project.folder / "double.tuning").read_bytes()

    (project.folder / "double.tuning").unlink()
    shutil.rmtree(project.store / "cache")
    monkeypatch.setattr(local, "find_cpu", lambda: Device("runs no host code", 121))
    assert cli(project, "tune", project.folder, "--from", "tuning")["tuned"] == 1
    assert (project.folder / "double.tuning").read_bytes() == written

    project.append("double.py", "CHANGED_SINCE = True\n")
    report = cli(project, "tune", project.folder, "--from", "tuning")
    assert (report["status"], report["files"]) == (1, [])
    assert "--prepare` again" in report["results"][0]["reason"]


def test_tuning_one_architecture_keeps_the_others_entries(project, cli):
    plant(project, "slow", "none", section="tune")
    project.edit("double.yaml", "arch: host", "arch: [host, sm_121a]")
    other = '  sm_121a:\n    - for: {}\n      use: {fault: slow}\n      on: "Some GPU"\n'
    with (project.folder / "double.tuning").open("a") as file:
        file.write(other)
    first, again = (cli(project, "tune", project.folder) for _ in range(2))
    assert (first["status"], first["tuned"], first["untuned"], first["cached"]) == (0, 1, 1, 0)
    assert (again["cached"], again["results"][0]["microseconds"]) == (
        1,
        first["results"][0]["microseconds"],
    )
    assert (project.folder / "double.tuning").read_text().endswith(other)
    report = cli(project, "tune", project.folder, "--arch", "sm_121a")
    assert (report["status"], "--prepare" in report["error"]) == (1, True)


def test_with_nothing_that_verifies_there_is_no_winner(project, cli):
    (project.folder / "double.tuning").unlink()
    plant(project, "lazy", section="tune")
    report = cli(project, "tune", project.folder, text=True)
    assert (report["status"], "none of its combinations verifies" in report["text"]) == (1, True)
    project.edit("double.yaml", "reference: references.py:double\n", "")
    report = cli(project, "tune", project.folder)
    assert (report["status"], "names no reference" in report["results"][0]["reason"]) == (1, True)
    assert not (project.folder / "double.tuning").exists()


@pytest.mark.parametrize(
    ("times", "noise", "chosen"),
    [
        ([100, 99.5, 120], 0, 0),
        ([100, 98, 97.5], 0, 1),
        ([100, 95], 0.03, 0),
        ([100, 50], 9, 1),
        ([None, 100, None], 0, 1),
        ([None], 0, None),
    ],
)
def test_a_later_combination_must_win_by_more_than_noise(times, noise, chosen):
    verdicts = [Verdict("verified" if time else "failed", microseconds=time or 1) for time in times]
    assert choose(verdicts, noise, 0.01) == chosen
