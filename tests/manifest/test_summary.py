"""The summary of a manifest is part of its release, so spelling must not change it."""

import json

import pytest
from projects import ROOT

from aot.base.digests import canonical
from aot.formats.manifest_summary import ManifestSummary
from aot.manifest import load

PLAIN = """\
kernel: shift
entry: kernels/shift.py:shift
arch: [host, sm_80]
matrix:
  dtype: [float32, float16]
  hidden: [16, 32]
  ratio: [2]
  limit: {low: m < 8}
interchangeable: [hidden, ratio]
exclude:
  - {arch: sm_80, hidden: [16, 32], dtype: float16}
  - {arch: host, hidden: 32}
args:
  x: {dtype: $dtype, shape: [m, 2 * $hidden], layout: row, align: 16}
  y: {dtype: float32, shape: [n, $hidden, 16], out: true}
require: [m % 8 == 0, m == $ratio * n, $limit or n > 1]
"""
EXPR = """\
kernel: shift
expr: {y: $op.code}
arch: host
matrix: {op: {relu: {code: "maximum(x, 0)", n: 4}}}
args: {x: {dtype: float32, shape: [$op.n]}, y: {dtype: float32, shape: [$op.n], out: true}}
"""


def summary_of(project, text):
    (manifest,) = load([project.write("shift.yaml", text)])
    return canonical(manifest.summary)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("args:", "# A comment.\n\nargs:"),
        ("[host, sm_80]", "[SM80, cpu]"),
        ("[float32, float16]", "[f32, half]"),
        ("hidden: [16, 32]\n  ratio: [2]", "hidden: [0x10, 32]\n  ratio: 2"),
        ("[hidden, ratio]", "[ratio, hidden]"),
        ("arch: sm_80, hidden: [16, 32], dtype: float16", "dtype: f16, hidden: [32, 16], arch: 80"),
        ("dtype: $dtype", 'dtype: "${dtype}"'),
        ("2 * $hidden", "(2*$hidden)"),
        (", layout: row, align: 16", ""),
        ("layout: row", "layout: [1, 0]"),
        (
            "dtype: float32, shape: [n, $hidden, 16]",
            "shape: [n, $hidden, 2 * 8], dtype: torch.float",
        ),
        ("m % 8 == 0, m == $ratio * n", "m%2**3==0 and m == ratio*n"),
        ("$limit or n > 1", "$limit  or n>1"),
    ],
)
def test_spelling_does_not_change_the_summary(project, old, new):
    assert old in PLAIN
    assert summary_of(project, PLAIN.replace(old, new)) == summary_of(project, PLAIN)


def test_the_spelling_of_an_expression_in_an_axis_does_not_change_the_summary(project):
    assert summary_of(project, EXPR.replace("x, 0", "x,0")) == summary_of(project, EXPR)


def test_the_summary_keeps_references_and_a_newer_format_is_ignored(project):
    data = json.loads(summary_of(project, PLAIN))
    summary = ManifestSummary.from_json(data)
    assert summary.require == ["m % 8 == 0", "m == $ratio * n", "$limit or n > 1"]
    assert summary.lookup("x.shape[1]") == ("2 * $hidden", None)
    assert summary.lookup("y.shape[1]") == ("$hidden", ("hidden",))
    assert ManifestSummary.from_json({**data, "format": 2}) is None


def test_the_examples_have_summaries_with_no_path_of_this_machine():
    for manifest in load([ROOT / "manifests"]):
        text = canonical(manifest.summary).decode()
        assert str(ROOT) not in text
        assert ManifestSummary.from_json(json.loads(text)).matrix.keys() <= manifest.axes.keys()
