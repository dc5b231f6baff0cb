"""Manifests as people write and save them."""

import codecs
import json

import jsonschema
import pytest
import yaml
from projects import MANIFEST, ROOT

from aot.manifest import load
from aot.scaffold import SCHEMA


def variants(project):
    (manifest,) = load([project.folder])
    return [point.variant for point in manifest.points]


def with_matrix(project, matrix, args="", rest=""):
    head = MANIFEST[: MANIFEST.index("matrix:")]
    tensor = args or "x: {dtype: float32, shape: [n]}"
    project.write("shift.yaml", f"{head}matrix: {matrix}\nargs: {{{tensor}}}\n{rest}")
    return load([project.folder])[0]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: f"%YAML 1.2\n---\n# é\n{text}...\n".encode(),
        lambda text: f"---\n{text}---\n".encode(),
        lambda text: text.replace("kernels/", "kernels\\").rstrip().encode(),
        lambda text: json.dumps(yaml.safe_load(text)).encode(),
    ],
)
def test_the_way_a_file_is_saved_changes_nothing(project, saved):
    expected = variants(project)
    (project.folder / "shift.yaml").unlink()
    (project.folder / "mon noyau é.YML").write_bytes(saved(MANIFEST))
    assert variants(project) == expected


def test_anchors_and_merges_work(project):
    expected = variants(project)
    project.edit(
        "shift.yaml", "args:", "x-tensor: &t {dtype: $dtype, shape: [n], out: false}\nargs:"
    )
    project.edit("shift.yaml", "x: {dtype: $dtype, shape: [n]}", "x: *t")
    project.edit(
        "shift.yaml", "y: {dtype: $dtype, shape: [n], out: true}", "y: {out: true, <<: *t}"
    )
    assert variants(project) == expected


def test_values_keep_the_types_that_people_mean(project):
    project.edit(
        "shift.yaml",
        "{step: 1}",
        "{a: 1e-6, b: 010, c: 4_096, d: no, e: '1e-6', f: half, g: BFloat16, h: -.inf, "
        "i: [1, {k: ~}], j: 1:30, k: cost $$5, l: 't_${dtype}_$arch'}",
    )
    values = variants(project)[0].values
    assert json.dumps(values) == json.dumps(
        {
            "dtype": {"dtype": "float32"},
            "a": 1e-6,
            "b": 10,
            "c": 4096,
            "d": False,
            "e": "1e-6",
            "f": "half",
            "g": {"dtype": "bfloat16"},
            "h": {"float": "-inf"},
            "i": [1, {"map": [["k", None]]}],
            "j": "1:30",
            "k": "cost $5",
            "l": "t_float32_host",
        }
    )


@pytest.mark.parametrize("spelling", ["sm_90a", "sm90a", "SM_90A", "9.0a", "90a"])
def test_architectures_have_common_spellings(project, spelling):
    project.edit("shift.yaml", "host", f"[{spelling}, 8.0, 100]")
    assert [variant.arch for variant in variants(project)[::2]] == ["sm_90a", "sm_80", "sm_100"]


def test_all_four_axes_combine_in_manifest_order(project):
    project.edit("shift.yaml", "host", "[sm_80, sm_90a]")
    project.edit(
        "shift.yaml",
        "params:",
        "  layout: [n, [1, 0]]\n"
        "  pipe: {short: {stages: 2}, long: {stages: 4}}\n"
        "tune: {unroll: [2, 4]}\n"
        "exclude: [{arch: '80', pipe: long}, {dtype: [fp64, f32], layout: [1, 0], arch: 90a}]\n"
        "storage:\n"
        "  flag: bool\n"
        "  ring: {align: 128, fields: {tile: {dtype: $dtype, count: [$pipe.stages, 8 + 1]}}}\n"
        "params:",
    )
    project.edit("shift.yaml", "shape: [n]}", "shape: [n, 2 * $unroll], layout: $layout}")
    found = [
        (v.arch, v.signature.args[0].dtype, v.signature.args[0].layout, v.storage.size)
        for v in variants(project)
    ]
    assert found == [
        ("sm_80", "float32", "column", 256),
        ("sm_80", "float32", "row", 256),
        ("sm_80", "float64", "column", 384),
        ("sm_80", "float64", "row", 384),
        ("sm_90a", "float32", "column", 256),
        ("sm_90a", "float32", "column", 384),
        ("sm_90a", "float64", "column", 384),
        ("sm_90a", "float64", "column", 512),
    ]
    assert {v.signature.args[0].shape for v in variants(project)} == {("n", 4)}


@pytest.mark.parametrize(
    ("matrix", "args", "rest", "selectors"),
    [
        ("{causal: [true, false]}", "", "", ["causal"]),
        ("{causal: true}", "", "", []),
        ("{causal: [true, false]}", "", "exclude: {causal: true}", []),
        ("{d: [64, 128]}", "x: {dtype: f32, shape: [$d]}", "", []),
        ("{ratio: [1, 4]}", "x: {dtype: f32, shape: [a, b]}", "require: a == $ratio * b", []),
        ("{ratio: [1, 4]}", "x: {dtype: f32, shape: [a, b]}", "require: a == ratio * b", []),
        ("{n: [1, 4]}", "", "require: n > 0", ["n"]),
        ("{t: [f32, f64]}", "x: {dtype: f32, shape: [n]}, alpha: $t", "", ["t"]),
        ("{c: {a: {d: 8, k: 1}, b: {d: 8, k: 2}}}", "x: {dtype: f32, shape: [$c.d]}", "", ["c"]),
        ("{c: {a: {d: 8, k: 1}, b: {d: 9, k: 2}}}", "x: {dtype: f32, shape: [$c.d]}", "", []),
        ("{a: [1, 2], b: [2, 4]}", "", "require: n == $a * $b", ["a", "b"]),
        (
            "{d: [64, 128], causal: [true, false]}",
            "x: {dtype: f32, shape: [$d]}",
            "exclude: [{d: 64, causal: true}, {d: 128, causal: false}]",
            ["causal"],
        ),
    ],
)
def test_an_axis_is_a_selector_when_a_call_cannot_reveal_it(project, matrix, args, rest, selectors):
    assert with_matrix(project, matrix, args, rest).selectors == selectors


def test_a_hundred_thousand_variants_are_within_the_limit(project):
    matrix = {"a": list(range(1, 1001)), "b": list(range(100))}
    assert len(with_matrix(project, matrix, "x: {dtype: f32, shape: [$a]}").points) == 100_000


def test_a_folder_means_its_manifests_and_not_its_other_yaml(project):
    project.write("tables.yaml", "[1, 2]")
    project.write("deploy.yaml", "kind: A\n---\nkind: B\n")
    project.write(".hidden/copy.yaml", MANIFEST)
    assert [m.kernel for m in load([project.folder, project.folder / "shift.yaml"])] == ["shift"]


def test_the_schema_accepts_the_examples_and_knows_the_readers_keys():
    from aot.manifest.reader import KEYS

    schema = json.loads(SCHEMA.read_text())
    assert set(schema["properties"]) == set(KEYS)
    examples = load([ROOT / "manifests", ROOT / "aot/scaffold"])
    for manifest in examples:
        jsonschema.validate(yaml.safe_load(manifest.path.read_text()), schema)
    for old, new in (("params", "parms"), ("shape", "size"), ("kernel: shift", "kernel: a/b")):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(MANIFEST.replace(old, new)), schema)


def test_linked_folders_are_searched_once_each(project):
    for name in ("second", "unrelated"):
        (project.root / name).mkdir()
        text = MANIFEST.replace("kernel: shift", f"kernel: {name}")
        (project.root / name / "k.yaml").write_text(text.replace("kernels/", "../src/kernels/"))
    links = {"a": "../second", "b": "../second", "kernels/loop": "..", "above": ".."}
    for name, target in links.items():
        (project.folder / name).symlink_to(target)
    assert [manifest.kernel for manifest in load([project.folder])] == ["shift", "second"]
