"""Large libraries, which are linked from cached parts and compiled by several servers."""

import logging
import shutil

import pytest
from projects import counts, damage

from aot.builder import executor
from aot.link import parts


@pytest.fixture
def merged(monkeypatch):
    """The number of objects in each merge. Parts are made small, so that few variants will do."""
    sizes, merge = [], parts.merge

    def counting(installation, objects):
        sizes.append(len(objects := list(objects)))
        return merge(installation, objects)

    monkeypatch.setattr(parts, "merge", counting)
    monkeypatch.setattr(parts, "_MAX_DIRECT", 2)
    monkeypatch.setattr(parts, "_MEAN_OBJECTS", 3)
    return sizes


def test_a_new_variant_merges_one_part_and_gives_the_release_of_a_cold_build(
    project, merged, monkeypatch, caplog
):
    monkeypatch.setattr(executor, "_CORES_PER_SERVER", 1)
    monkeypatch.setattr(executor, "_JOBS_PER_SERVER", 6)
    steps = list(range(12))
    project.edit("shift.yaml", "[float32, float64]\nparams: {step: 1}", f"float32\n  step: {steps}")
    project.append("shift.yaml", "selectors: [step]\n")
    with caplog.at_level(logging.INFO, "aot.jobs.forkserver"):
        project.build(jobs=2)
    assert sum("compile server" in text for text in caplog.messages) == 2
    assert sum(merged) == 12 and len(merged) > 2

    largest = max(merged)
    merged.clear()
    project.edit("shift.yaml", "5, ", "5, 50, ")
    added = project.build()
    assert counts(added) == (1, 12)
    assert 0 < sum(merged) <= largest + 1
    assert [project.shifted(step=step) for step in (*steps, 50)] == [20 + s for s in (*steps, 50)]

    shutil.rmtree(project.store / "cache/libraries")
    assert project.build().release == added.release
    damage(next(project.store.glob("cache/objects/*/*")))
    for path in project.store.glob("cache/libraries/*"):
        damage(path)
    mended = project.build()
    assert (counts(mended), mended.release) == ((1, 12), added.release)
