"""Promoting, rolling back and comparing."""

import subprocess
import sys

import pytest
from projects import damage

import aot
from aot.releases.promote import roll_back
from aot.store import open_store, tags


def test_rollback_steps_back_and_does_not_undo_itself(project):
    answers = []
    for _ in range(2):
        project.json("rollback", "prod")
        answers.append(project.shifted("prod"))
    assert answers == [31, 21]
    done = project.run("rollback", "prod")
    assert (done.returncode, "has no earlier release" in done.stderr) == (1, True)

    project.json("tag", "prod", project.releases[2][:9])
    assert project.json("rollback", "prod")["release"] == project.releases[0]
    moves = project.json("tag", "prod")["history"]
    assert [project.releases.index(move["release"]) for move in moves] == [0, 1, 2, 1, 0, 2, 0]
    assert project.run("tag", "prod").stdout.count("rollback") == 3


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ("0 1! 2", [0]),
        ("0 2 1!", [0]),
        ("1! 0", []),
        ("0 1! 1 2", [1, 0]),
        ("0 1 2 <1!", [1, 0]),
        ("0 1 <0! 2", [1, 0]),
        ("0 1 2 <1 0! 2", [1, 0]),
        # The rollback of an earlier cute-aot, which went to the release that had never served.
        ("0 1! 2 <1", [0]),
    ],
)
def test_rollback_goes_only_to_releases_that_served(project, moves, expected):
    """`<` marks a rollback, and `!` a move that wrote its history and then failed."""
    store = open_store(project.store)
    for word in moves.split():
        before = store.get("tags/live/current")
        tags.move(store, "live", project.releases[int(word.strip("<!"))], rollback="<" in word)
        if "!" in word and before:
            store.put("tags/live/current", before)
        elif "!" in word:
            store.delete("tags/live/current")
    assert [roll_back(store, "live").release for _ in expected] == [
        project.releases[index] for index in expected
    ]
    with pytest.raises(aot.NotFoundError, match="no earlier release"):
        roll_back(store, "live")


def test_the_history_marks_a_move_that_failed(project):
    store = open_store(project.store)
    before = store.get("tags/prod/current")
    tags.move(store, "prod", project.releases[0])
    store.put("tags/prod/current", before)
    lines = project.run("tag", "prod").stdout.splitlines()[1:]
    assert [line.endswith("unconfirmed") for line in lines] == [True, False, False, False]


def test_a_tag_is_moved_only_to_a_whole_release(project):
    project.json("tag", "canary", "prod")
    damage(next((project.store / "releases" / project.releases[0] / "libraries").iterdir()))
    for ref, message in ((project.releases[0], "is damaged"), ("f" * 64, "has no release")):
        done = project.run("tag", "canary", ref)
        assert (done.returncode, message in done.stderr) == (1, True)
    assert project.json("tag")["tags"] == dict.fromkeys(["canary", "prod"], project.releases[2])


def test_history_keeps_its_order_when_a_clock_is_behind(project, monkeypatch):
    store = open_store(project.store)
    monkeypatch.setattr(tags.time, "time", lambda: 1000.0)
    tags.move(store, "prod", project.releases[0])
    assert tags.history(store, "prod")[-1].release == project.releases[0]


def test_moves_a_microsecond_apart_keep_their_order(tmp_path, monkeypatch):
    store = open_store(tmp_path, create=True)
    # At this time, a float has only four steps to a microsecond.
    monkeypatch.setattr(tags.time, "time", lambda: 1798795000.3817365)
    releases = [f"{number:064x}" for number in range(300)]
    for release in releases:
        tags.move(store, "prod", release)
    assert [move.release for move in tags.history(store, "prod")] == releases


def test_racing_moves_lose_no_history(project):
    code = """if True:
        import sys
        from aot.store import open_store, tags
        sys.stdin.read()
        for turn in range(20):
            tags.move(open_store(sys.argv[1]), "raced", f"{int(sys.argv[2]) * 20 + turn:064x}")
    """
    commands = ([sys.executable, "-c", code, project.store, str(number)] for number in range(6))
    movers = [subprocess.Popen(command, stdin=subprocess.PIPE) for command in commands]
    for mover in movers:
        mover.stdin.close()
    assert [mover.wait(120) for mover in movers] == [0] * 6
    store = open_store(project.store)
    moved = [move.release for move in tags.history(store, "raced")]
    assert sorted(int(release, 16) for release in moved) == list(range(120))
    assert tags.current(store, "raced") in moved


def test_diff_names_the_input(project):
    first, second, third = project.releases
    assert project.run("diff", first, second).stdout.splitlines()[1:] == [
        "shift host",
        "  changed dtype=float32: source kernels/constants.py changed",
    ]
    (library,) = project.json("diff", second, "prod")["libraries"]
    assert [(variant["change"], variant["why"]) for variant in library["variants"]] == [
        ("changed", ["value step changed from 1 to 5"]),
        ("added", []),
    ]
    assert project.json("diff", third, "prod")["libraries"] == []
