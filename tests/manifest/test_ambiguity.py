"""Variants that accept the same call: the error, and declaring what an axis means."""

import itertools
import random
import re

import numpy as np
import pytest
from projects import ROOT

import aot
from aot.manifest import load
from aot.model import conditions

KERNELS = """\
import cutlass.cute as cute
from elsewhere import Base, imported, wrap

@cute.jit
def takes(x, v, w=0): ...

@cute.jit
def ignores(x, other=0): ...

@wrap
def wrapped(x): ...

class Takes:
    def __init__(self, *, v): ...
    @cute.jit
    def __call__(self, x): ...

class Ignores:
    def helper(self, v): ...
    @cute.jit
    def __call__(self, x): ...

class Inherits(Base):
    @cute.jit
    def __call__(self, x): ...
"""


def read(project, values, tensor="shape: [m, n]", rest="", entry="entry: k.py:takes", arch="host"):
    project.write("k.py", KERNELS)
    text = f"kernel: k\n{entry}\narch: {arch}\nmatrix: {{v: {values}}}\n"
    path = project.write("k.yaml", f"{text}args: {{x: {{dtype: f32, {tensor}}}}}\n{rest}")
    return load([path])[0]


def refused(*arguments, **named):
    """The axes that must be declared, each with its example."""
    try:
        read(*arguments, **named)
    except aot.ManifestError as error:
        pattern = r"matrix\.(\w+): (?:.* both accept )?(.*), so the loader"
        return dict(re.search(pattern, str(problem)).groups() for problem in error.problems)
    return {}


@pytest.mark.parametrize(
    ("values", "tensor", "require", "call"),
    [
        ("[4, 6]", "shape: [n]", "n % $v == 0", "x[12]"),
        ("[1000, 1001]", "shape: [n]", "[n % v == 0, n > 2000000]", "x[2002000]"),
        ("[0, 1]", "shape: [n]", "n % 2 == $v", None),
        ("[n % 4 == 0, n % 2 == 1]", "shape: [n]", "$v", None),
        ("[n <= 4096, n >= 4096]", "shape: [n]", "$v", "x[4096]"),
        ("[n < 4096, 4096 <= n]", "shape: [n]", "$v", None),
        ("[m < n, m >= n]", "shape: [m, n]", "$v", None),
        ("[m * n > 2**21, true]", "shape: [m, n]", "$v", "x[1, 2097153]"),
        ("['n in (1, 700)', 'n in (2, 700)']", "shape: [n]", "$v", "x[700]"),
        ("[1, 4]", "shape: [m, n]", "m == $v * n", None),
        ("[4, 16]", "shape: [n], align: $v", "", "x[1]"),
        ("[row, strided]", "shape: [8, 8], layout: $v", "", "x[8, 8]"),
        ("[row, column]", "shape: [m, 8], layout: $v", "", "x[1, 8]"),
        ("[row, column]", "shape: [m, 8], layout: $v", "m % 2 == 0", None),
        ("[column, strided]", "shape: [8, 8], layout: $v", "", None),
        ("[[1, 2, 0], strided]", "shape: [8, 8, 8], layout: $v", "", "x[8, 8, 8]"),
        ("[64, n]", "shape: [$v]", "", "x[64]"),
        ("[{n: 64, r: true}, {n: n, r: n != 64}]", "shape: [$v.n]", "$v.r", None),
        ("[64, 128]", "shape: [$v]", "", None),
        ("[[n, n], [3, 4]]", "shape: $v", "", None),
        ("[[n, n], [3, m]]", "shape: $v", "", "x[3, 3]"),
        ("[[n], [m, n]]", "shape: $v", "", None),
    ],
)
def test_variants_overlap_when_one_call_suits_both(project, values, tensor, require, call):
    arguments = project, values, tensor, f"require: {require}"
    assert refused(*arguments) == ({"v": call} if call else {})
    assert call or read(*arguments).selectors == []


@pytest.mark.parametrize(
    ("tensor", "values"),
    [
        ("shape: [n]", "[n % 1009 == 500, n % 1013 == 700]"),  # both accept 972167
        ("shape: [m, n]", "[m * n == 1022117, m > 1 and n > 1]"),  # 1009 by 1013
        ("shape: [n], strides: [s]", "[s <= 0, s < 1]"),
    ],
)
def test_an_overlap_that_the_search_misses_must_still_be_declared(project, tensor, values):
    assert list(refused(project, values, tensor, "require: $v")) == ["v"]


def test_overlap_agrees_with_trying_every_small_shape(project):
    rng, seen = random.Random(1), set()
    forms = ["{a} % {k} == 0", "{a} % {k} == 1", "{a} < {k}", "{k} <= {a}", "{a} == {k} * {b}"]
    forms += ["{a} != {k}", "{a} + {b} > {k}", "{a} * {b} <= {k}", "{a} > {b}", "{a} // 2 == {k}"]

    def value():
        shape = rng.choice([["m", "n"], ["n", "m"], ["n", "n"], ["n", 4], [3, "n"]])
        names = [size for size in shape if isinstance(size, str)]
        parts = {"a": rng.choice(names), "b": rng.choice(names), "k": rng.randint(2, 6)}
        terms = [rng.choice(forms).format(**parts), *(f"{name} <= 12" for name in names)]
        return {"shape": shape, "terms": " and ".join(terms)}

    def accepted(signature):
        own = signature.args[0].shape
        for shape in itertools.product(range(1, 13), repeat=2):
            sizes = dict(zip(own, shape, strict=True))
            fits = tuple(sizes[s] if isinstance(s, str) else s for s in own) == shape
            if fits and all(conditions.evaluate(term, sizes) for term in signature.require):
                yield f"x{list(shape)}"

    for _ in range(200):
        values = {label: value() for label in "abc"}
        arguments = project, values, "shape: $v.shape"
        found = refused(*arguments, "require: $v.terms")
        if found or not read(*arguments, "require: $v.terms").selectors:
            manifest = read(*arguments, "require: $v.terms\ninterchangeable: v")
            calls = [set(accepted(point.variant.signature)) for point in manifest.points]
            common = set().union(*(a & b for a, b in itertools.combinations(calls, 2)))
            assert found.get("v") in (common or {None}), values
            seen.add(bool(common))
    assert seen == {True, False}


@pytest.mark.parametrize(
    ("entry", "rest", "reaches"),
    [
        ("entry: k.py:Takes", "", True),
        ("entry: k.py:ignores", "", False),
        ("entry: k.py:Ignores", "", False),
        ("entry: aot.kernels.fp8:Quantise", "", False),
        ("entry: k.py:ignores", "params: {other: $v.step}", True),
        ("entry: k.py:ignores", "params: {other: $v.same}", False),
        ("entry: k.py:ignores", "env: {STEP: $v.step}", True),
        ("entry: k.py:ignores", "storage: {s: {dtype: f32, count: $v.step}}", True),
        ("entry: k.py:$v.name", "", True),
        ("entry: k.py:ignores", "offsets: $v.offsets", False),
        ("entry: k.py:Inherits", "", True),
        ("entry: k.py:imported", "", True),
        ("entry: k.py:wrapped", "", True),
        ("entry: library.kernels:scale", "", True),
        ("factory: k.py:ignores", "", True),
        ("capture: k.py:ignores", "", True),
        ("expr: {x: 1}", "", False),
        ("expr: {x: $v.step}", "", True),
    ],
)
def test_only_an_axis_that_may_reach_the_kernel_must_be_declared(project, entry, rest, reaches):
    values = "[{step: 2, same: 1, name: ignores, offsets: auto}, "
    values += "{step: 4, same: 1, name: Ignores, offsets: int64}]"
    rest += "\nrequire: n % $v.step == 0"
    assert list(refused(project, values, "shape: [n], out: true", rest, entry)) == ["v"] * reaches


@pytest.mark.parametrize(
    ("values", "expr", "reaches"),
    [("[m, n]", "b", True), ("[1, n]", "b", False), ("[1, n]", "b * w", True)],
)
def test_an_expression_is_reached_by_name_and_by_broadcasting(project, values, expr, reaches):
    tensor = "shape: [m, n], out: true}, b: {dtype: f32, shape: [$v], align: $w"
    found = refused(project, f"{values}, w: [4, 8]", tensor, entry=f"expr: {{x: {expr}}}")
    assert list(found) == ["w" if "w" in expr else "v"] * reaches


@pytest.mark.parametrize(("other", "overlaps"), [("sm_90", True), ("sm_100", False)])
def test_architectures_overlap_when_one_chip_runs_both(project, other, overlaps):
    rest = f"require: n % $v == 0\nexclude: [{{arch: sm_90a, v: 2}}, {{arch: {other}, v: 4}}]"
    assert bool(refused(project, "[2, 4]", rest=rest, arch=f"[sm_90a, {other}]")) == overlaps


@pytest.mark.parametrize(
    ("rest", "selectors", "axes"),
    [
        ("", ["hidden"], ["v", "w"]),
        ("selectors: v", ["v", "hidden"], ["w"]),
        ("selectors: [v]\ninterchangeable: [w]", ["v", "hidden"], []),
        ("interchangeable: [v, w, hidden]", [], []),
        (
            "exclude: [{v: 2, hidden: 1}, {v: 4, hidden: 0}]",
            ["hidden"],
            ["w"],
        ),
    ],
)
def test_a_declaration_settles_its_own_axis(project, rest, selectors, axes):
    rest += "\nrequire: [n % $v == 0, m % $w == 0]"
    values = "[2, 4], w: [2, 4], hidden: [0, 1]"
    assert list(refused(project, values, rest=rest)) == axes
    rest = f"{rest}\ninterchangeable: {axes}" if axes else rest
    assert read(project, values, rest=rest).selectors == selectors


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("selectors: [vv]", "k.yaml:6: selectors: matrix has no axis 'vv'"),
        ("interchangeable: t\ntune: {t: [1, 2]}", "matrix has no axis 't'"),
        ("selectors: v\ninterchangeable: v", "k.yaml:7: interchangeable: v is also in selectors"),
        ("selectors: {v: true}", "expected the name of an axis"),
    ],
)
def test_a_faulty_declaration_is_refused(project, rest, message):
    with pytest.raises(aot.ManifestError, match=message):
        read(project, "[2, 4]", rest=rest)


def test_many_variants_that_never_overlap_are_all_told_apart(project):
    ranges = [[start, start + 10] for start in range(0, 1000, 10)]
    values = f"{list(range(1, 101))}, w: {ranges}"
    assert read(project, values, "shape: [$v, n]", "require: $w.0 <= n < $w.1").warnings == ()


def test_an_axis_that_cannot_be_decided_in_time_must_be_declared(project, monkeypatch):
    arguments = str(list(range(1, 20))), "shape: [m, n]", "require: n in ($v, $v + 19)"
    assert read(project, *arguments).warnings == ()
    monkeypatch.setattr("aot.manifest.ambiguity._WORK", 100)
    assert "too many variants" in refused(project, *arguments)["v"]


def test_the_loader_chooses_only_an_axis_that_is_declared_interchangeable(project):
    project.edit("shift.yaml", "[float32, float64]\nparams: {step: 1}", "float32\n  step: [2, 4]")
    project.append("shift.yaml", "require: n % $step == 0\n")
    with pytest.raises(aot.ManifestError, match=r"shift.yaml:6: matrix.step: ") as caught:
        project.build()
    assert "`selectors: [step]`" in str(caught.value)
    assert "`interchangeable: [step]`" in str(caught.value)
    assert not (project.store / "tags").exists()

    project.append("shift.yaml", "interchangeable: [step]\n")
    assert (project.build().warnings, project.shifted()) == ([], 24)

    project.edit("shift.yaml", "interchangeable", "selectors")
    built = project.build()
    assert (built.warnings, built.compiled, project.shifted(step=2)) == ([], 0, 22)
    with pytest.raises(aot.NoVariantError, match="Name it"):
        project.open()["shift"](np.zeros(4, np.float32), np.zeros(4, np.float32))


@pytest.mark.parametrize("folder", ["manifests", "examples", "aot/scaffold"])
def test_our_own_manifests_say_what_their_axes_mean(folder):
    manifests = load([ROOT / folder])
    assert [warning for manifest in manifests for warning in manifest.warnings] == []
