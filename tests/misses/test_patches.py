"""A patch rewrites whole keys from a release's summary, so the summary must lose nothing."""

import json
import shutil

import pytest
import yaml
from projects import ROOT

from aot.base.digests import canonical
from aot.formats.manifest_summary import ManifestSummary
from aot.manifest import load
from aot.misses.patch_yaml import args_lines, matrix_lines

# Its arguments, and the members of its groups, are not in the order of the alphabet.
EVERY_KIND = """
kernel: every_kind
entry: kernel.py:run
arch: host
matrix: {step: [4, 8], causal: [true, false]}
args:
  x: {dtype: f32, shape: [m, n], layout: strided, stride_multiple: $step}
  padded: {dtype: f32, shape: [m, n], strides: [ld, 1], pointer: true}
  pair: [{dtype: f32, shape: [n], align: 4}, {z: int32, a: null}]
  cache: {v: {dtype: f16, shape: [n], out: true}, k: {dtype: f16, shape: [n]}, used: int32}
  lda: {dtype: int32, value: ld}
  bias: {dtype: f32, shape: [n], optional: true}
  mask: {dtype: f32, shape: [m], present: $causal}
"""


def assert_a_patch_keeps_the_variants(manifest):
    summary = ManifestSummary.from_json(json.loads(canonical(manifest.summary)))
    lines = [*matrix_lines(summary, manifest.axes)] if manifest.axes else []
    # A capture may have no `args`, and a patch then writes none.
    if summary.args and isinstance(summary.args, dict):
        lines += args_lines(summary.args, manifest.points[0].variant.signature)
    written, patch = (yaml.safe_load(t) for t in (manifest.path.read_text(), "\n".join(lines)))
    for axis in manifest.axes.keys() - summary.matrix.keys():
        assert f"Keep your own entry for {axis} " in "\n".join(lines)
        patch["matrix"] = {**written["matrix"], **(patch["matrix"] or {})}
    manifest.path.write_text(yaml.safe_dump(written | (patch or {}), sort_keys=False))
    (again,) = load([manifest.path])
    before, after = ([(p.labels, p.variant) for p in one.points] for one in (manifest, again))
    assert after == before, manifest.path.name


@pytest.mark.parametrize(
    "folder", ["manifests", "examples/libraries", "tests/frameworks/manifests"]
)
def test_matrix_and_args_as_a_patch_writes_them_give_the_same_variants(folder, tmp_path):
    for manifest in load([shutil.copytree(ROOT / folder, tmp_path / "copy")]):
        assert_a_patch_keeps_the_variants(manifest)


def test_so_do_strides_pointers_groups_and_optional_tensors(tmp_path):
    (tmp_path / "kernel.py").write_text("def run(x, padded, pair, cache, lda, bias, mask): ...\n")
    (tmp_path / "every_kind.yaml").write_text(EVERY_KIND)
    assert_a_patch_keeps_the_variants(*load([tmp_path]))
