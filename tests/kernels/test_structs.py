"""Structs from `storage`: their layout against the DSL's, their limit, and the six patterns."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from projects import ROOT

import aot
from aot.link.cubin import resources
from aot.manifest import load
from aot.model.dtypes import DTYPES
from aot.model.structs import Struct


def random_fields(rng, count, depth):
    fields = {}
    for index in range(count):
        if depth and rng.random() < (1 if count > 10 else 0.3):
            field = {"fields": random_fields(rng, rng.randint(1, 5), depth - 1)}
        else:
            field = {"dtype": rng.choice(list(DTYPES))}
            if rng.random() < 0.6:
                field["count"] = rng.choice((1, 2, 3, 7, 33, rng.randint(1, 500)))
        if rng.random() < 0.3:
            field["align"] = 1 << rng.randint(0, 10)
        fields[f"f{index}"] = field
    return fields


def offsets(struct, origin=0):
    for field in struct.fields:
        yield origin + struct.offsets[field.name]
        if isinstance(field.type, Struct):
            yield from offsets(field.type, origin + struct.offsets[field.name])


def extents(struct):
    yield from (struct.size, struct.align)
    for field in struct.fields:
        if isinstance(field.type, Struct):
            yield from extents(field.type)


def test_offsets_size_and_alignment_are_the_dsls_for_random_nested_structs(tmp_path):
    # The structs are the fields of one more, so that a single compile measures them all.
    fields = json.dumps(random_fields(random.Random(0), 60, depth=4))
    shutil.copy(Path(__file__).with_name("dsl_layouts.py"), tmp_path)
    manifest = tmp_path / "layouts.yaml"
    manifest.write_text(
        "kernel: layouts\nentry: dsl_layouts.py:measure\narch: host\n"
        "args: {memory: {dtype: int8, shape: [16]}, out: {dtype: int64, shape: [n], out: true}}\n"
        f"params: {{fields: {fields}}}\nstorage: {fields}\n"
    )
    ours = load([manifest])[0].points[0].variant.storage
    expected = [ours.size, ours.align, *offsets(ours), *offsets(ours), *extents(ours)]
    assert len(expected) > 1000

    aot.build.build(manifest, store=tmp_path / "store", jobs=1)
    out = np.full(2 * len(expected), -1, np.int64)
    aot.open(store=tmp_path / "store")["layouts"](np.zeros(16, np.int8), out)
    assert out[out >= 0].tolist() == expected


@pytest.mark.parametrize(
    ("arch", "limit"), [("sm_80", 166912), ("sm_89", 101376), ("sm_90a", 232448)]
)
def test_check_refuses_a_struct_that_padding_takes_past_the_limit(project, arch, limit):
    def check(count):
        project.write(
            "big.yaml",
            f"""
            kernel: big
            entry: kernels/shift.py:shift
            arch: {arch}
            args: {{x: {{dtype: float32, shape: [n]}}}}
            storage:
              flag: int8
              inner: {{fields: {{bytes: {{dtype: int8, count: {count}, align: 128}}}}}}
            """,
        )
        return project.run("check", project.folder / "big.yaml")

    assert check(limit - 128).returncode == 0
    refused = check(limit - 127)
    assert refused.returncode == 2
    assert (
        f"needs {limit + 128} bytes of shared memory, and {arch} allows {limit}" in refused.stderr
    )


def test_the_six_patterns_and_a_struct_at_the_limit_compile(tmp_path):
    manifests = ROOT / "tests" / "gpu" / "manifests" / "structs"
    result = aot.build.build(manifests, store=tmp_path, jobs=1)
    assert (result.compiled, result.warnings) == (7, [])
    objects = [path.read_bytes() for path in tmp_path.glob("cache/objects/*/*")]
    assert [[kernel.static_shared for kernel in resources(o)] for o in objects] == [[0]] * 7
