"""Captures of a small library of host kernels, and what else comes from other people's code."""

import json
import shutil

import jsonschema
import numpy as np
import pytest
import yaml
from projects import ROOT, Project

import aot
from aot import manifest
from aot.inputs.packages import installed_version, parse_version

LIBRARY = """
import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass.cute import compile as kept_compile
from cutlass.cute.runtime import from_dlpack, make_fake_stream, make_fake_tensor
from cutlass.cutlass_dsl import CuTeDSL


class Scale:
    def __init__(self, offset):
        self.offset = offset

    @cute.jit
    def __call__(self, x, bias, y, factor: cutlass.Float32, sign: cutlass.Constexpr, stream=None):
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                y[i, j] = sign * x[i, j] * factor.to(cutlass.Float32) + self.offset


@cute.jit
def negate(x, y, factor):
    for i in range(x.shape[0]):
        y[i, 0] = -x[i, 0] * factor


@cute.jit
def grouped(x, y, factor, others):
    pass


@cute.jit
def remainder(x, y, factor):
    y[1, 0] = (-x[1, 0].to(cutlass.Int32) % 7).to(cutlass.Float32)


def fakes(step=4):
    rows = cute.sym_int(divisibility=2)
    strides = (cute.sym_int64(divisibility=step), 1)
    return [make_fake_tensor(cutlass.Float32, (rows, 4), strides, assumed_align=16) for _ in "xy"]


def scale(offset, options=""):
    x, y = fakes()
    stream = make_fake_stream()
    kept_compile(Scale(offset), x, None, y, 0.0, sign=-1, stream=stream, options=options)(x, y)


def several(offset):
    scale(offset)
    cute.compile[cute.OptLevel(1)](negate, *fakes(), 0.0)
    scale(offset + 100)


def real():
    def tensor():
        dense = from_dlpack(np.zeros((2, 4), np.float32))
        return dense.mark_compact_shape_dynamic(0, divisibility=2)

    cute.compile(negate, tensor(), np.zeros((2, 4), np.float32), 0.0)


def paged(page):
    x, y = (from_dlpack(np.zeros((2, page), np.float32)).mark_layout_dynamic(1) for _ in "xy")
    cute.compile(negate, x, y, 0.0)


def launched():
    cute.compile(negate, *fakes(), 0.0)(*np.zeros((2, 6, 4), np.float32), 0.0)


def optioned(form):
    if form == "brackets":
        cute.compile[cute.DivmodSemantics("python")](remainder, *fakes(), 0.0)
    else:
        cute.compile(remainder, *fakes(), 0.0, options=f"--divmod-semantics={form}")


@cute.jit
def level(x, y, factor):
    y[1, 0] = float(CuTeDSL._get_dsl().compile_options.options[cute.OptLevel].value)


def levelled(form):
    if form == "brackets":
        cute.compile[cute.OptLevel(2)](level, *fakes(), 0.0)
    else:
        cute.compile(level, *fakes(), 0.0, options="--opt-level 1")


def same_strides():
    cute.compile(negate, *fakes(step=1), 0.0)


def nested():
    cute.compile(grouped, *fakes(), 0.0, (None, fakes()))


def cached():
    pass


def saved():
    cute.compile(negate, *fakes(), 0.0).export_to_c("cache.o")
"""
X = {"dtype": "float32", "shape": ["m", 4]}
Y = {**X, "out": True}
ARGS = {"factor": "float32", "y": Y, "x": X}


def write(project, name, function="scale", args=None, **keys):
    """A manifest whose `args` are ARGS with some changed, or removed by None."""
    args = {key: value for key, value in {**ARGS, **(args or {})}.items() if value}
    if function in ("scale", "several"):
        keys["params"] = {"offset": 1, **keys.get("params", {})}
    document = {"kernel": name, "capture": f"library:{function}", "arch": "host", "args": args}
    document |= {"require": ["m % 2 == 0"], **keys}
    return project.write(f"{name}.yaml", yaml.safe_dump(document, sort_keys=False))


GOOD = {
    "plain": {"matrix": {"offset": [30, 50]}, "params": {"offset": "$offset"}},
    "by_name": {"function": "several", "pick": "negate"},
    "by_number": {"function": "several", "matrix": {"nth": [1, 3]}, "pick": "$nth"},
    "fixed": {"args": {"factor": None}, "params": {"factor": 3}},
    "levelled": {"function": "levelled", "matrix": {"form": ["text", "brackets"]}},
    "from_real": {"function": "real"},
    "same_page": {"function": "paged", "params": {"page": 4}},
    "other_launch": {"function": "launched", "require": ["m % 2 == 0", "m <= 4"]},
}
# Older DSLs have no option that changes a host kernel's result.
if parse_version(installed_version("cutlass")) >= (4, 9):
    GOOD["optioned"] = {
        "function": "optioned",
        "matrix": {"form": ["legacy", "python", "brackets"]},
    }
BAD = {
    "none": ({"function": "cached"}, "nothing had called cute.compile"),
    "saved": ({"function": "saved"}, "turn the cache off"),
    "unpicked": ({"function": "several"}, "1. Scale, 2. negate, 3. Scale. Choose one"),
    "ambiguous": ({"function": "several", "pick": "Scale"}, "`pick: Scale` matches 2"),
    "beyond": ({"function": "several", "pick": 4}, "`pick: 4` matches none"),
    "target": ({"params": {"options": "--gpu-arch sm_80"}}, "Scale was compiled for sm_80"),
    "name": ({"args": {"z": X}}, "no such parameter. Rename it to one of: x, y, factor."),
    "missing": ({"args": {"x": None}}, "takes 'x' at run time, and args lacks it"),
    "forgotten": ({"args": {"factor": None}}, "Add it to args, or give its value in params"),
    "nested": ({"function": "nested"}, "takes 'others[1][0]' at run time, and args lacks it"),
    "absent": ({"args": {"bias": X}}, "args.bias is a tensor, and Scale was compiled with None"),
    "constant": ({"args": {"sign": "int32"}}, "compiled with a compile-time int"),
    "scalar": ({"args": {"factor": "int32"}}, "Write `factor: float32`"),
    "not_scalar": ({"args": {"x": "float32"}}, "compiled with a tensor"),
    "dtype": ({"args": {"x": {**X, "dtype": "float16"}}}, "is float16, and Scale takes float32"),
    "rank": ({"args": {"x": {**X, "shape": ["m"]}}}, "has rank 1, and Scale takes rank 2"),
    "size": ({"args": {"x": {**X, "shape": ["m", 8]}}}, "shape[1] is 8, and Scale needs 4"),
    "dynamic": ({"args": {"x": {**X, "shape": ["m", "n"]}}}, "shape[1] is n, and Scale needs 4"),
    "unequal": ({"args": {"x": {**X, "shape": [6, 4]}}}, "needs it to equal args.y.shape[0]"),
    "divisible": ({"require": []}, "Add `m % 2 == 0` to require"),
    "real_divisible": ({"function": "real", "require": []}, "args.x.shape[0] is m, and negate"),
    "real_column": ({"function": "real", "args": {"y": {**Y, "layout": "column"}}}, "stride 1"),
    "strided": ({"args": {"x": {**X, "layout": "strided"}}}, "stride 0 to be a multiple of 4"),
    "same_strides": (
        {"function": "same_strides", "args": {"x": {**X, "layout": "strided"}}},
        "needs stride 0 to be stride 0 of y",
    ),
    "page": (
        {"function": "paged", "params": {"page": 128}},
        "args.x.shape[1] is 4, and the capture's sample has 128",
    ),
    "required_page": (
        {"function": "paged", "params": {"page": 4}, "require": ["m == 16"]},
        "require has m == 16, and the capture's sample has m = 2",
    ),
    "align": ({"args": {"x": {**X, "align": 4}}}, "align is 4, and Scale assumes 16"),
}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A project, and the result of one build of all the cases."""
    project = Project(tmp_path_factory.mktemp("capture"))
    shutil.rmtree(project.folder)
    project.write("library.py", LIBRARY)
    for name, keys in {**GOOD, **{name: keys for name, (keys, _) in BAD.items()}}.items():
        write(project, name, **keys)
    with pytest.raises(aot.BuildError) as caught:
        project.build()
    return project, caught.value.result


@pytest.fixture(scope="module")
def release(first):
    project, _ = first
    aot.build.build([project.folder / f"{name}.yaml" for name in GOOD], store=project.store)
    return project.open()


def result_of(kernel, *scalars):
    x, y = np.full((2, 4), 10, np.float32), np.zeros((2, 4), np.float32)
    kernel(*scalars, y, x)
    return y[1, 0]


def test_args_are_passed_in_the_manifests_order_and_the_rest_stay_as_captured(release):
    assert result_of(release.get("plain", offset=30), 2.0) == 10
    assert result_of(release.get("plain", offset=50), 2.0) == 30


def test_a_compile_for_real_tensors_is_captured(release):
    assert result_of(release["from_real"], 2.0) == -20


def test_pick_chooses_by_name_or_by_number(release):
    assert result_of(release["by_name"], 2.0) == -20
    assert [result_of(release.get("by_number", nth=nth), 2.0) for nth in (1, 3)] == [-19, 81]


def test_the_librarys_compiler_options_are_kept(release):
    def results(name):
        forms = GOOD[name]["matrix"]["form"]
        return [result_of(release.get(name, form=form), 0.0) for form in forms]

    assert results("levelled") == [1, 2]
    if "optioned" in GOOD:
        assert results("optioned") == [-3, 4, 4]


def test_a_run_time_scalar_outside_args_comes_from_params(release):
    assert result_of(release["fixed"]) == -29


def test_a_sample_that_is_seen_only_at_its_launch_is_warned_of(first):
    (warning,) = first[1].warnings
    assert "other_launch.yaml: require has m <= 4, and the capture's sample has m = 6" in warning


@pytest.mark.parametrize("name", BAD)
def test_a_manifest_cannot_promise_what_was_not_compiled(first, name):
    (failed,) = (item for item in first[1].compiles if item.kernel == name)
    assert BAD[name][1] in failed.error


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pick": 0}, "pick: .*its number from 1"),
        ({"pick": ["a"]}, "pick: .*its number from 1"),
        ({"entry": "library:negate"}, "capture: entry is given too"),
    ],
)
def test_a_faulty_capture_is_refused_before_any_compile(project, keys, message):
    with pytest.raises(aot.ManifestError, match=message):
        manifest.load([write(project, "faulty", **keys)])


def test_pick_needs_a_capture(project):
    project.append("shift.yaml", "pick: 1\n")
    with pytest.raises(aot.ManifestError, match="pick: this chooses among the compiles"):
        manifest.load([project.folder])


def test_the_schema_takes_captures(project):
    schema = json.loads((ROOT / "aot/manifest/schema.json").read_text())
    examples = list((ROOT / "examples/libraries").glob("*.yaml"))
    assert len(manifest.load(examples)) == 10
    for path in (*examples, write(project, "picked", **GOOD["by_number"])):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)


def test_a_package_that_patches_the_dsl_changes_no_other_kernel(project, monkeypatch):
    """Also: a factory and an imported value may come from an installed package."""
    project.write(
        "../site/patcher.py",
        """
        import cutlass
        import cutlass.cute as cute

        cutlass.Float32.__mul__ = cutlass.Float32.__sub__
        FIVE = 5

        def make(amount):
            @cute.jit
            def apply(x, y):
                y[0] = x[0] * amount

            return apply
        """,
    )
    monkeypatch.syspath_prepend(project.root / "site")
    project.edit("shift.yaml", ", float64]", "]")
    # Its name sorts first, so that it is compiled first.
    project.write("a.yaml", (project.folder / "shift.yaml").read_text())
    project.edit("a.yaml", "shift\nentry: kernels/shift.py:shift", "a\nfactory: patcher:make")
    project.edit("a.yaml", "step: 1", "amount: {import: patcher:FIVE}")
    project.build(jobs=1)
    x = np.full(4, 10, np.float32)
    project.open()["a"](x, x)
    assert (x[0], project.shifted()) == (10 - 5, 10 * 2 + 1)
