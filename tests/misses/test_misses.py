"""`aot misses`: from a recorded call to the manifest lines that serve it."""

import json
import shutil

import pytest
import yaml
from projects import ROOT, counts, python
from stand_ins import FakeTensor
from stub_releases import FLAT, WIDE, apply, both, release, served, tensor

import aot
from aot.base import digests
from aot.formats.index import encode_indexes
from aot.loader import cuda
from aot.metrics.calls import Pattern
from aot.misses.choice import Chooser
from aot.misses.manifest_patch import ManifestPatches
from aot.model.matching import TensorInfo
from aot.store import open_store, releases, tags


def test_the_loop_closes_from_a_miss_to_a_launch(project, url):
    project.edit("shift.yaml", "[n]", "[m, $hidden]")
    project.edit("shift.yaml", "matrix:", "matrix:\n  hidden: [8]")
    project.edit("kernels/shift.py", "y[i] = x[i]", "y[i, 0] = x[i, 0]")
    assert counts(project.build(jobs=1, tag="prod")) == (2, 0)
    serve = """
        import sys, numpy as np, aot
        shift = aot.open("prod", store=sys.argv[1])["shift"]
        for hidden in (8, 12, 12, 12, 20):
            y = np.zeros((3, hidden), np.float32)
            try:
                shift(y + 10, y)
            except aot.NoVariantError:
                pass
            print(int(y[2, 0]), end=" ")
    """
    assert python(serve, project.store, AOT_METRICS_URL=url) == "21 0 0 0 0"

    first, second = project.json("misses", AOT_METRICS_URL=url)["misses"]
    assert (first["count"], second["count"]) == (3, 1)
    assert first["fields"] == ["x.shape[1]", "y.shape[1]"]
    assert first["differences"][0] == "x.shape[1] is 12, and this variant needs 8"
    assert (first["manifest"], first["lines"]) == ("shift.yaml", "matrix:\n  hidden: [8, 12]")
    refused = project.run("cover", "prod", "--json", AOT_METRICS_URL=url)
    assert refused.returncode == 1

    apply(project.folder / "shift.yaml", *json.loads(refused.stdout)["patches"])
    assert counts(project.build(jobs=1, tag="next")) == (4, 2)
    passed = project.run("cover", "next", AOT_METRICS_URL=url)
    assert passed.returncode == 0 and "distinct calls on host, 0 gaps" in passed.stdout
    project.json("tag", "prod", "next")
    assert python(serve, project.store) == "21 21 21 21 21"


def case(name, manifest, hit, miss, added, expected, **labels):
    hit, miss = ([one, one] if isinstance(one, FakeTensor) else one for one in (hit, miss))
    return pytest.param(manifest, hit, miss, labels, added, expected, id=name)


CASES = [
    case(
        "a new dtype",
        both("dtype: $dtype, shape: [n]", "matrix: {dtype: f32}"),
        *(tensor(4), tensor(4, dtype="bfloat16"), 1, "dtype: [float32, bfloat16]"),
    ),
    case(
        "an excluded point",
        both(
            "dtype: $dtype, shape: [$n]",
            "matrix: {dtype: [f32, f16], n: [4, 8, 16]}\nexclude: {dtype: f16, n: [8, 16]}",
        ),
        *(tensor(4), tensor(8, dtype="float16"), 1, "exclude:\n  - {dtype: float16, n: 16}"),
    ),
    case(
        "a size that args fixes",
        both("dtype: $dtype, shape: [m, 4]", "matrix: {dtype: f32}"),
        *(tensor(2, 4), tensor(2, 6), 1, "y: {dtype: $dtype, shape: [m, $x_shape_1], out: true}"),
    ),
    case(
        "a layout and an alignment that args fixes",
        both(WIDE),
        tensor(2, 4),
        [tensor(2, 4, strides=(1, 2)), tensor(2, 4, address=4100)],
        *(3, "x_layout: [row, column]\n  y_align: [16, 4]"),
    ),
    case(
        "a mapping of labels",
        both("dtype: float32, shape: [$size]", "matrix: {size: {small: 4, 'on': 8}}"),
        *(tensor(4), tensor(6), 1, 'small: 4\n    "on": 8\n    size_6: 6'),
    ),
    case(
        "a part of a value",
        both(
            "dtype: float32, shape: [m, $model.n]",
            "matrix: {model: {a: {n: 4, warps: 1}, b: {n: 8, warps: 2}}}",
        ),
        *(tensor(2, 4), tensor(2, 12), 1, "model_12: {n: 12, warps: "),
    ),
    case(
        "a size that is computed from an axis",
        "arch: host\nmatrix: {n: [4]}\nargs:\n  x: {dtype: float32, shape: [2 * $n]}\n"
        "  y: {dtype: float32, shape: [$n], out: true}",
        *([tensor(8), tensor(4)], [tensor(12), tensor(6)], 1, "n: [4, 6]"),
    ),
    case(
        "a divisibility",
        both(WIDE, "require: [n % 8 == 0, m > 1]"),
        *(tensor(2, 8), tensor(2, 7), 1, "require:\n  - n % $n_multiple == 0\n  - m > 1"),
    ),
    case(
        "a condition on an axis",
        both(WIDE, "matrix: {ratio: [4]}\nrequire: m == ratio * n"),
        *(tensor(8, 2), tensor(6, 2), 1, "ratio: [4, 3]"),
    ),
    case(
        "a mapping with number keys",
        both("dtype: float32, shape: [$size.64]", "matrix: {size: {a: {64: 4, 128: 1}}}"),
        *(tensor(4), tensor(6), 1, "a: {64: 4, 128: 1}\n    size_6: {64: 6, 128: 1}"),
    ),
    case(
        "a whole shape",
        both("dtype: float32, shape: $shape", "matrix: {shape: [[2, 4]]}"),
        *(tensor(2, 4), tensor(2, 6), 1, "shape: [[2, 4], [2, 6]]"),
    ),
    case(
        "a value that is excluded everywhere",
        both("dtype: float32, shape: [$n]", "matrix: {n: [4, 8, 16]}\nexclude: {n: [8, 16]}"),
        *(tensor(4), tensor(8), 1, "exclude:\n  - {n: 16}"),
    ),
    case(
        "a rule that only excludes candidates of tune",
        both(
            "dtype: float32, shape: [$n]",
            "matrix: {n: [4, 8]}\ntune: {step: [1, 2]}\nexclude: [{n: 8}, {n: 4, step: 2}]",
        ),
        *(tensor(4), tensor(8), 1, "exclude:\n  - {n: 4, step: 2}"),
    ),
    case(
        "a divisibility of a dimension that an axis names",
        both(WIDE, "matrix: {inner: [n]}\ninterchangeable: inner\nrequire: $inner % 8 == 0"),
        *(tensor(2, 8), tensor(2, 7), 1, "- $inner % $inner_multiple == 0"),
    ),
    case(
        "args that are a part of a value",
        "arch: host\nargs: $form.args\nmatrix:\n  form:\n"
        f"    a: {{args: {{x: {{{FLAT}}}, y: {{{FLAT}, out: true}}}}}}",
        *(tensor(4), [tensor(4, address=4100), tensor(4)], 1, "shape: [n], align: 4}"),
    ),
    case(
        "a multiple of a stride",
        f"arch: host\nargs:\n  x: {{{WIDE}, layout: strided, stride_multiple: 8}}\n"
        f"  y: {{{WIDE}, out: true}}",
        [tensor(2, 4, strides=(8, 1)), tensor(2, 4)],
        [tensor(2, 4, strides=(12, 1)), tensor(2, 4)],
        *(1, "stride_multiple: $"),
    ),
    case(
        "a member of a group",
        f"arch: host\nargs:\n  x: {{v: {{{FLAT}}}, k: {{{FLAT}}}}}\n  y: {{{FLAT}, out: true}}",
        [(tensor(4), tensor(4)), tensor(4)],
        [(tensor(4), tensor(4, dtype="float16")), tensor(4)],
        *(1, "x: {v: {dtype: float32, shape: [n]}, k: {dtype: $x_k_dtype"),
    ),
    case("a bound", both(FLAT, "require: n <= 8"), tensor(8), tensor(9), 0, "require: []"),
    case(
        "a label that `get` was asked for",
        both(FLAT, "matrix: {step: [1, 2]}"),
        *(None, tensor(4), 1, "step: [1, 2, 3]"),
        step=3,
    ),
]


@pytest.mark.parametrize(("manifest", "hit", "miss", "labels", "added", "expected"), CASES)
def test_the_suggested_lines_serve_the_miss_and_add_no_more(
    project, command, manifest, hit, miss, labels, added, expected
):
    before = release(project, manifest)
    assert not hit or served(project, *hit)
    assert not served(project, *miss, **labels)
    (ranked,), (patch,) = map(command("misses")[1].get, ("misses", "patches"))
    status, found = command("cover")
    assert (status, found["lines"]) == (1, {"shift": ranked["lines"]})
    assert expected in ranked["lines"] and ranked["differences"] and ranked["advice"]
    assert found["patches"] == [patch | {"tag": None}]
    assert (patch["tag"], ranked["served_by"], ranked["fixed"]) == ("latest", [], False)

    apply(project.folder / "shift.yaml", patch)
    assert release(project).variants == before.variants + added
    assert command("cover")[0] == 0
    (ranked,), patches = map(command("misses")[1].get, ("misses", "patches"))
    assert (ranked["served_by"], ranked["fixed"], patches) == (["latest"], True, [])
    assert served(project, *miss, **labels) and (not hit or served(project, *hit))


def test_one_patch_serves_several_misses_and_keeps_the_other_keys(project, command):
    keys = "selectors: step\noverlap: none\noffsets: int64\nrequire: [n % 8 == 0, m < 9]"
    release(project, both(WIDE, f"matrix: {{step: [1]}}\n{keys}"))
    calls = [
        (tensor(m, n, dtype=dtype), tensor(m, n, dtype=dtype, address=2**20))
        for m, n, dtype in [(2, 8, "float16"), (2, 7, "int32"), (9, 7, "float32"), (9, 8, "int32")]
    ]
    assert not any(served(project, *call, step=1) for call in calls)
    found = command("cover")[1]
    assert all(gap["advice"].startswith("In shift.yaml, ") for gap in found["gaps"])
    patch = yaml.safe_load(found["lines"]["shift"])
    assert list(patch) == ["matrix", "args", "require"]
    assert sorted(patch["matrix"]["x_dtype"]) == ["float16", "float32", "int32"]
    apply(project.folder / "shift.yaml", *found["patches"])
    assert release(project).variants == 6
    assert all(served(project, *call, step=1) for call in calls)


def test_a_miss_is_judged_and_patched_by_what_its_tags_name_now(project, command):
    def misses():
        found = command("misses")[1]
        states = [(one["served_by"], one["lacking"], one["fixed"]) for one in found["misses"]]
        return states, [(one["tag"], one["text"]) for one in found["patches"]]

    def patch(sizes):
        return f"matrix:\n  n: {sizes}\n  dtype: [float32]"

    release(project, both("dtype: $dtype, shape: [$n]", "matrix: {n: [8], dtype: f32}"))
    command("tag", "prod", "latest")
    shift = project.open("prod")["shift"]
    for size in (64, 64, 128):
        with pytest.raises(aot.NoVariantError):
            shift(tensor(size), tensor(size))
    unserved = [], ["prod"], False
    assert misses() == ([unserved] * 2, [("prod", patch([8, 64, 128]))])
    assert command("misses", text=True)[1].count("matrix:") == 1

    project.edit("shift.yaml", "n: [8]", "n: [8, 32, 64]")
    release(project)
    built = ["latest"], ["prod"], False
    assert misses() == ([built, unserved], [("latest", patch([8, 32, 64, 128]))])
    assert "run `aot tag prod latest`" in command("misses", text=True)[1]
    command("tag", "prod", "latest")
    assert misses()[0] == [unserved, (["prod", "latest"], [], True)]
    command("rollback", "prod")
    assert misses() == ([built, unserved], [("prod", patch([8, 64, 128]))])


def test_a_call_must_be_within_the_limits_of_every_platform(project, command):
    """The second platform's compiler has found a limit for 32-bit offsets, and the first none."""
    store, indexes = open_store(project.store, create=True), []
    for limits in ([], [["<=", "n", 100]]):
        digest = release(project, both(FLAT), limits).release
        indexes.append((digest, releases.read_index(store, digest)))
        assert limits or served(project, tensor(200), tensor(200))
        shutil.rmtree(project.store / "cache")
    (_, first), (_, second) = indexes
    data = encode_indexes([first, second._replace(platform=first.platform._replace(cuda=99))])
    for digest, _ in indexes:
        folders = (project.store / "releases" / name for name in (digest, digests.digest(data)))
        shutil.copytree(*folders, dirs_exist_ok=True, ignore=shutil.ignore_patterns("index.json"))
    store.put(releases.index_key(digests.digest(data)), data)
    assert command("cover", indexes[0][0])[0] == 0
    status, found = command("cover", digests.digest(data))
    assert (status, found["lines"]) == (1, {"shift": "offsets: int64"})


def test_an_architecture_that_the_build_left_out_is_not_dropped_or_added(
    project, command, monkeypatch
):
    release(project, both(FLAT).replace("host", "[host, sm_80]"))
    project.build(arch=["host"])
    on_gpu = FakeTensor("float32", (4,), (1,), device=(2, 0))
    for chip in (80, 90):
        monkeypatch.setattr(cuda, "chip_of", lambda device, chip=chip: chip)
        assert not served(project, on_gpu, on_gpu)
    misses = {miss["chip"]: miss for miss in command("misses")[1]["misses"]}
    assert misses["sm_80"]["lines"] == "" and "without --arch" in misses["sm_80"]["advice"]
    assert misses["sm_90"]["lines"] == "arch: [host, sm_80, sm_90]"


def test_a_miss_of_32_bit_offsets_is_patched_with_int64(project, command):
    limits = [["<=", ["*", "m", "n"], 2**31 - 1]]
    release(project, both(WIDE), limits)
    assert not served(project, tensor(2**20, 2**20), tensor(2**20, 2**20))
    (miss,) = command("misses")[1]["misses"]
    assert (miss["fields"], miss["mistake"]) == (["offsets"], False)
    assert miss["lines"] == "offsets: int64" and "`offsets: int64`" in miss["advice"]
    apply(project.folder / "shift.yaml", *command("misses")[1]["patches"])
    release(project, limits=limits)
    assert command("cover")[0] == 0


def test_an_overlap_is_explained_as_the_callers_mistake(project, command):
    release(project, both(FLAT, "overlap: none"))
    assert not served(project, tensor(8), tensor(8, address=4096 + 16))
    (miss,) = command("misses")[1]["misses"]
    assert (miss["fields"], miss["mistake"], miss["lines"]) == (["overlap"], True, "")
    assert "shares memory" in miss["differences"][0] and "Change the call" in miss["advice"]
    status, found = command("cover")
    assert (status, len(found["mistakes"]), command("cover", "--strict")[0]) == (0, 1, 1)
    assert "shares memory" in found["mistakes"][0]["differences"][0]
    release(project, both(FLAT))
    assert command("cover", "--strict")[0] == 0


def test_a_release_without_a_summary_gets_advice_and_no_lines():
    store = open_store(ROOT / "tests" / "formats" / "1")
    digest = tags.resolve(store, "prod")
    patches = ManifestPatches(Chooser(store, digest))

    def advice(dtype="float32", chip=0, step=1, align=256):
        call = (TensorInfo(dtype, (4,), (1,), align),) * 2
        return patches.add(Pattern(digest, "shift", chip, {"step": step}), call)

    assert advice("float16") == "In shift.yaml, add float16 to matrix.dtype."
    assert advice(chip=90) == "In shift.yaml, add sm_90 to arch."
    assert advice(step=3) == "Add 3 to matrix.step in shift.yaml."
    assert advice(align=4) == "In shift.yaml, add a variant that differs in x.align and y.align."
    assert patches.to_yaml() == {}
