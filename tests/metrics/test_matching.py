"""Random manifests and calls: the dispatcher, the miss explainer and `aot cover` against a model.

Everything is real but the variants' code, which only says which variant it is.
"""

import random
import secrets
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from matching_model import CONDITIONS, RANGES, SIZES, Rules, choose, dense
from projects import Project
from stand_ins import FakeTensor, answering

import aot
from aot.builder.plan import plan
from aot.compilers.toolchain import find_installation
from aot.formats import checksummed
from aot.manifest import load
from aot.metrics import flush, reporter
from aot.metrics.connection import connect
from aot.metrics.reading import MetricsReader
from aot.misses.coverage import cover
from aot.store import open_store

EDGES = [0, 1, True, -1, 127, 128, -129, 65536, 2**63, 2**64 - 1, 2**64, -(2**63) - 1, 0.5, None]


def seeded(examples):
    # Each example links a library, which is too slow to shrink by.
    quiet = {"suppress_health_check": list(HealthCheck), "phases": [Phase.generate]}
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None, **quiet)


@st.composite
def variants(draw, ranks, outputs, overlaps):
    args = []
    for position, rank in enumerate(ranks):
        arg = SimpleNamespace(name=f"a{position}")
        args.append(arg)
        if not rank:
            arg.dtype = draw(st.sampled_from(["float32", *RANGES]))
            continue
        arg.dtype = draw(st.sampled_from(["float16"] * 3 + ["float32"]))
        arg.shape = [draw(st.sampled_from([*"mmnnk", 4])) for _ in range(rank)]
        arg.order = draw(st.none() | st.permutations(range(rank)))
        arg.align, arg.out = draw(st.sampled_from([4, 4, 16])), position in outputs
    names = sorted({n for arg in args for n in getattr(arg, "shape", ()) if isinstance(n, str)})
    conditions = []
    for text in draw(st.lists(st.sampled_from(list(CONDITIONS)), max_size=1)) if names else ():
        a, b = (draw(st.sampled_from(names)) for _ in "AB")
        conditions.append((text.replace("A", a).replace("B", b), CONDITIONS[text]))
    return Rules(args, conditions, None, overlap=draw(st.sampled_from(overlaps)))


@st.composite
def kernels(draw, overlaps=("any", "in_place", "in_place", "none")):
    ranks = [draw(st.integers(1, 3)), *draw(st.lists(st.integers(0, 2), min_size=1, max_size=2))]
    outputs = draw(st.sets(st.integers(0, 2), max_size=2))
    return draw(st.lists(variants(ranks, outputs, overlaps), min_size=4, max_size=8))


def near(rng, variant):
    """A call that `variant` accepts or nearly accepts. Its tensors lie close together."""
    sizes = {name: rng.choice([0, 1, 2, 2, 3, 4, 4, 6, 8]) for name in "mnk"}
    call, pitch = [], rng.choice([8, 16, 24])
    for arg in variant.args:
        if not hasattr(arg, "shape"):
            call.append(rng.choice([0, 1] * 7 + EDGES))
            continue
        shape = [sizes.get(size, size) for size in arg.shape]
        if rng.random() < 0.03:
            shape[rng.randrange(len(shape))] = 5
        strides = dense(shape, arg.order or range(len(shape))[::-1])
        if not arg.order and len(shape) > 1 and rng.random() < 0.8:
            strides = [*[pitch * 9] * (len(shape) - 2), pitch, 1]
        if rng.random() < 0.1:
            axis = rng.randrange(len(shape))
            strides[axis] = rng.choice([0, -strides[axis], strides[axis] + 1])
        start = rng.choice([0, 0, 0, 2, 4, 8, 16, 16, 32, 64, 4096, 8192])
        dtype = arg.dtype if rng.random() < 0.97 else rng.choice(list(SIZES))
        call.append(FakeTensor(dtype, shape, strides, 65536 + start))
    return call


def written(arg):
    if not hasattr(arg, "shape"):
        return arg.dtype
    keys = {"dtype": arg.dtype, "shape": arg.shape, "align": arg.align, "out": arg.out}
    return keys | {"layout": list(arg.order) if arg.order else "strided"}


def publish(project, rules, tag):
    """Build a manifest with an axis value for each variant, and return the axis's labels."""
    forms = {
        f"v{i}": {
            "args": {arg.name: written(arg) for arg in variant.args},
            "require": [text for text, _ in variant.conditions],
            "overlap": variant.overlap,
        }
        for i, variant in enumerate(rules)
    }
    document = {"kernel": "k", "entry": "kernels/shift.py:shift", "arch": "host"}
    document |= {"matrix": {"form": forms}, **{key: f"$form.{key}" for key in forms["v0"]}}
    path = project.write("shift.yaml", yaml.safe_dump(document, sort_keys=False))
    (manifest,) = load([path])
    (library,) = plan([manifest], project.toolchain, lambda names: {})
    store = open_store(project.store, create=True)
    for planned in library.variants:
        stub = answering({planned.recipe.symbol: 0}, project.root / "stub.o")
        checksummed.write(store, planned.recipe.key, {"seconds": 0}, stub)
    project.build(tag=tag)
    return manifest.selectors


def distinct(rules):
    """Less those variants that look like an earlier one, which would make the axis a selector."""
    looks = {}
    for variant in rules:
        tensors = [written(arg) for arg in variant.args if hasattr(arg, "shape")]
        looks.setdefault(repr(tensors), variant)
    return list(looks.values())


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("matching"))
    project.toolchain = find_installation().toolchain
    return project


def served_by(release, call):
    """The position of the variant that took the call, or else the error."""

    def counts():
        used = release.stats()["kernels"].get("k", {"variants": []})["variants"]
        return {(int(one["labels"]["form"][1:]), one["launches"]) for one in used}

    before = counts()
    try:
        release["k"](*call)
    except aot.NoVariantError as error:
        assert counts() == before
        return error
    ((position, _),) = counts() - before
    return position


def test_the_dispatcher_serves_what_the_model_does_and_every_miss_has_a_reason(project):
    seen = {"served": 0, "missed": 0, "in place or interleaved": 0, "overlap": 0}

    @seeded(25)
    @given(kernels(), st.integers(0, 2**32))
    def check(rules, seed):
        rules, rng = distinct(rules), random.Random(seed)
        assert publish(project, rules, "latest") == []
        release = project.open()
        for _ in range(150):
            call = near(rng, rng.choice(rules))
            expected, found = choose(rules, None, call), served_by(release, call)
            if expected is not None:
                assert found == expected, call
                starts = [value.address for _, value in rules[expected].tensors(call)]
                guarded = rules[expected].overlap != "any" and not rules[expected].skips(call)
                seen["in place or interleaved"] += guarded and max(starts) - min(starts) <= 16
                seen["served"] += 1
                continue
            assert isinstance(found, aot.NoVariantError), call
            assert "older cute-aot" not in str(found), call
            seen["overlap"] += "the output" in str(found)
            seen["missed"] += 1

    check()
    assert min(seen.values()) > 20, seen


def test_cover_finds_a_gap_exactly_when_the_model_does(project, redis_server, monkeypatch):
    monkeypatch.setattr(reporter, "_install_hooks", lambda: None)
    verdicts = []

    @seeded(10)
    @given(kernels(overlaps=["any"]), st.integers(0, 2**32))
    def check(rules, seed):
        rules, rng = distinct(rules), random.Random(seed)
        kept = rules[: max(1, len(rules) // 2)]
        publish(project, rules, "prod")
        publish(project, kept, "next")
        calls = (near(rng, rng.choice(rules)) for _ in range(100))
        for call in [call for call in calls if choose(rules, None, call) is not None][:6]:
            url = f"{redis_server.url}?project={secrets.token_hex(6)}&interval=3600"
            monkeypatch.setenv("AOT_METRICS_URL", url)
            monkeypatch.setattr(reporter, "_reporters", {})
            project.open("prod")["k"](*call)
            assert flush(60)
            found = cover(
                MetricsReader(connect(url)), open_store(project.store), "next", seconds=3600
            )
            verdicts.append(found.ok)
            assert found.ok == (choose(kept, None, call) is not None), call

    check()
    assert min(verdicts.count(True), verdicts.count(False)) > 5
